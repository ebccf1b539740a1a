"""`tiletune space` with several shapes."""

from tests.command import call, call_json

REDUCTION = ("space", "reduction", "--target", "sm_80")


def test_a_file_of_shapes_gives_a_space_for_each(folder):
    (folder / "shapes.csv").write_text("rows,columns\n8,16\n4,4096\n")
    both = call_json(*REDUCTION, "--shape", "@shapes.csv")
    assert both == [call_json(*REDUCTION, "--shape", shape) for shape in ("8x16", "4x4096")]
    assert call(*REDUCTION, "--shape", "8..32x16").stdout.count("configs are legal") == 3


def test_a_command_that_takes_one_shape_says_so(folder):
    refused = call("check", "reduction", "--shape", "@shapes.csv", "--config", "split=1")
    assert "takes one shape" in refused.stderr
