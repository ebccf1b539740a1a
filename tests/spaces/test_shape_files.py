"""Files of shapes, as people and their tools write them."""

import pytest

from tiletune.common.errors import InputError
from tiletune.spaces.shape_lists import expand_shapes
from tiletune.spaces.shapes import format_shape

READ = {
    "sep=;\nM;N;K\n1;2;3": "1x2x3",
    "n\n256\n512": "256 512",
    "rows (px),cols [px]\n128 px,256px": "128x256",
    "|  | rows | cols |\n|---|---|---|\n| 0 | 4 | 8 |": "4x8",
    "# m x n x k\n1x2x3\n4x1x2x3": "1x2x3 4x1x2x3",
    "m,n,k\n2..4,5,6": "2x5x6 4x5x6",
    'm,n,k\n128,256,64\n"1,280","4,096","2,000"': "128x256x64 1280x4096x2000",
    '"1,280","4,096"': "1280x4096",
    "m;n;k\n1.280;4.096;64": "1280x4096x64",
    "rows;columns\n1.000.000;4.000": "1000000x4000",
    "rows;columns\n1 280;4\u202f096\n8,0;1'024": "1280x4096 8x1024",
    "rows\tcolumns\n1,280\t4,000": "1280x4000",
    "rows,columns\n4.096E+03,16.0\n1e6,2.000": "4096x16 1000000x2",
    "#,m,n,k\n1,128,256,64\n#2,64,64,64": "128x256x64 64x64x64",
    ",m,n,k\n0,128,256,64": "128x256x64",
    ",name,m,n,k\n0,k,128,256,64": "128x256x64",
    'm,n,note\n1,2,"was\n3,4,b"\n5,6,12"': "1x2 5x6",
    "```csv\n,4,8\n,2,8\n```": "4x8 2x8",
    ",m,n\n0,1,2": "1x2",
    ",0,1\n0,128,256": "128x256",
    "0,1,2\n8,4,2": "8x4x2",
    "cols,rows\n4096,64": "64x4096",
    "n_cols,Num Rows\n4096,64": "64x4096",
    "#cols,#rows\n4096,64": "64x4096",
    "K,N,M,Batch size\n1,2,3,4": "4x3x2x1",
    "dim1,dim0\n1,2": "2x1",
    "size_y,size_x\n1,2": "2x1",
    "height,width\n1080,1920": "1080x1920",
    "N,C,H,W\n1,3,224,112": "1x3x224x112",
    "batch,filters,channels,height,width\n1,2,3,4,5": "1x4x5x3x2",
    "# k,m,n\n1,2,3": "2x3x1",
    "# k m n\n1 2 3": "2x3x1",
    "K  M  N\n1  2  3": "2x3x1",
    "cols x rows\n16x8": "8x16",
    "| n | m | k |\n|---|--:|---|\n| 1 | 2 | 3 |": "2x1x3",
    "2024 shapes\nm,n,k\n128,256,64": "128x256x64",
    "Llama 3,70,B\nm,n,k\n1,2,3": "1x2x3",
    "Shapes,,\n1,2,3": "1x2x3",
    "# tall, thin\n4,8": "4x8",
    "#,what,for\nm,n\n4,8": "4x8",
    "Our layers\n3 5": "3x5",
    "Shapes for the 4096x4096 model\n8x8": "8x8",
    "size\n1024\n2048": "1024 2048",
    'layer,shape,calls\nfc #1,"(128, 256)",3\nfc2,"1,024x8",1': "128x256 1024x8",
    "name,m,n,k,dtype,# heads\nq 1,1,2,3,f16,12": "1x2x3",
    "m,n,k\n1,2,3 # small, 7\n# 4,5,6\nm,n,k\n7,8,9": "1x2x3 7x8x9",
    "(128, 256),\n[1,2,3]\n4,\t5": "128x256 1x2x3 4x5",
    "name,rows,cols\n#1 proj,128,256\nfc,4,8": "128x256 4x8",
    "name;rows;cols\n#1;128;256\n#2;4;8": "128x256 4x8",
    'name,rows,cols\n"\'#q, fused",128,256\n"# tall, thin",,\nfc,4,8': "128x256 4x8",
    "name rows cols\n#1 128 256\nfc 4 8 # small": "128x256 4x8",
    "layer,shape\n#1 proj,128x256": "128x256",
    "| name | m | n |\n| #1 proj | 128 | 256 |": "128x256",
    "name,rows,cols\n# proj,128,256\n#2 is next\nfc,4,8": "4x8",
    "id,rows,cols\n#1,128,256\n2,4,8": "4x8",
    "#128x256\n#128,256\n4x8": "4x8",
    "A100 80GB\n4x8": "4x8",
    "Llama 3\n4x8": "4x8",
    "m,n,op\n1,2,max\n3,4,sum": "1x2 3x4",
    "A100\n| shape |\n| 4x8 |": "4x8",
    "m,k,n\n1x2x3": "1x3x2",
    "Llama shapes (M, K, N)\n1x2x3": "1x3x2",
    "Shape (M x K x N)\n1x2x3": "1x3x2",
    "layer,Shape (M x K x N)\nqkv,1x2x3": "1x3x2",
    "# shapes are M, K, N\nm,k,n\n1x2x3": "1x3x2",
    "# these are m, n, k\n1,2,3": "1x2x3",
    "# many columns and few rows\n4,8": "4x8",
    "| layer | rows | cols |\n|---|---|---|\n| mlp | **64** | `8` |": "64x8",
    "| shape |\n|---|\n| `4x8` |": "4x8",
    '"rows" "cols"\n"1" 4 8\n"2" 2 8': "4x8 2x8",
    "rows,cols\n1,1\n2,2\n3,3": "1x1 2x2 3x3",
    "name,rows,cols\nc,4,6\na,1,2\nb,3,4": "4x6 1x2 3x4",
}
REFUSED = {
    "2024 shapes\n128x256": "line 1: 'shapes' is not surely an extent. Use plain digits, or #",
    "A100\n4x8": "line 1: 'a100' is not surely an extent",
    "m,k,n\n1x2": "line 2: The header names 3 values",
    "# shapes are M, K, N\n1,2,3": "'# shapes are m, k, n' may give the dimensions' order",
    "GEMMs as MxKxN\nlayer,shape\nqkv,1x2x3": "may give the dimensions' order",
    "name,rows,cols\na,1,2\nb,3,4\n,4,6": "line 4 is the sum of those above",
    "name;rows;cols\na;1;2\nb;3;4\nErgebnis;4;6": "line 4 is the sum of those above",
    "rows,cols\n4K,8": "line 2: '4k' is not surely an extent",
    "m,n,k\n1,2,3\n\ufeffk,n,m\n1,2,3": "line 3: This is another header",
    "# k x m x n\n1x2": "line 2: The header names 3 values",
    "m,n,name\n1,2,a\n1,2,mean": "line 3: 'mean' seems to start a summary",
    "1..9999+1x64\n" * 70_000: "line 11: Too many shapes",
    "width,height\n1920,1080": "line 1: The header 'width,height' is not understood",
    "inner,outer\n4,8": "The header 'inner,outer'",
    "#,inner,outer\n1,4,8": "The header",
    ",inner,outer\n1,4,8": "The header",
    "# width height\n4 8": "line 1: The header",
    "rows,depth,outer\n4,8": "The header",
    "n,m\n4,8": "line 1: The header",
    "k n\n4 8": "line 1: The header",
    "m,n,k,k\n1,2,3,4": "line 1: The header",
    "rows,depth\n4,8": "line 1: The header",
    "groups,m,n,k\n2,4,8,16": "Column 'groups' may be a dimension",
    "m,n,k\n1,280,256,64": "line 2 has a value in a column without a heading: '64'",
    "m,n,k\n1,2": "line 2: '' is not surely an extent",
    "m,n,k\n1,2,3\nTotal,2,3": "line 3: 'total' seems to start a summary",
    "rows;columns\n4.000;8": "line 2: '4.000' is not surely an extent",
    "rows,columns\n4.10E+03,8": "line 2: '4.10e+03' is not surely an extent",
    "rows,columns\n1.5,8": "is not surely an extent",
    "rows,columns\n1.280,8": "is not surely an extent",
    "rows,columns\n1e999999999,8": "is not surely an extent",
    '"128,256"': "line 1: '128,256' may be one number or several",
    "1,280x4,512": "mixes separators",
    "1,024,8": "'024' is not surely an extent",
    "2024\nm,n,k\n1,2,3": "line 1 holds numbers above the header",
    "fc1,128,256\n4,8": "is not surely an extent",
    "fc1 128x256\n4x8": "is not surely an extent",
    "128x256 f16\n4x8": "is not surely an extent",
    "name,m,n\na,1,2\nTotal,1,2": "line 3: 'total' seems to start a summary",
    "#REF!,8\n4,8": "line 1: A cell has no number",
    "4,8\n,8": "line 2: A cell has no number",
    'm,n,note\n1,2,"a\n3,4,b': "line 2 opens a quote",
    "name,rows,cols\n#proj,128,256\nfc,4,8": "line 2: '#proj' may start a comment or be a value",
    "l28x256\n4x8": "is not surely an extent",
    "Shapes\nl28x256 # first\nMore shapes\n4x8": "is not surely an extent",
    "l28 256\n4 8": "is not surely an extent",
    "x256\n4x8": "is not surely an extent",
    "l024\n2048": "is not surely an extent",
    "m,n,name\n1,2,a\n1,2,Grand Total": "line 3: 'grand total' seems to start a summary",
    "layer,shape": "holds no shape",
    "m,n,k": "holds no shape",
    "1," * 1001: "at most 2,000 characters",
    "".join(f"{n}..9000+1\n" for n in range(1, 9000)): "Too many shapes",
}


def read(folder, text):
    (folder / "shapes.csv").write_text(text)
    return " ".join(map(format_shape, expand_shapes("@shapes.csv")))


@pytest.mark.parametrize("text", READ, ids=ascii)
def test_a_file_gives_its_shapes(folder, text):
    assert read(folder, text) == READ[text]


@pytest.mark.parametrize("text", REFUSED, ids=lambda text: ascii(text[:30]))
def test_what_is_not_understood_is_named(folder, text):
    with pytest.raises(InputError) as caught:
        read(folder, text)
    assert REFUSED[text] in str(caught.value)


def test_columns_that_are_passed_over_are_reported(folder, caplog):
    with caplog.at_level("INFO", "tiletune"):
        read(folder, "m,n,k,dtype\n1,2,3,f16")
    assert "'dtype' is no part of a shape" in caplog.text


def test_a_skipped_title_that_could_have_been_a_shape_is_reported(folder, caplog):
    with caplog.at_level("INFO", "tiletune"):
        assert read(folder, "Our layers\n4x8") == "4x8"
    assert "Line 1 is skipped as a title: 'our layers'" in caplog.text


def test_ranges_that_repeat_on_the_command_line_count_too():
    with pytest.raises(InputError, match="Too many shapes"):
        expand_shapes(["1..9999+1x64"] * 1000)
