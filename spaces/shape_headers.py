"""Finds which columns of a table of shapes are dimensions, and in which order."""

import re

# Each names all the dimensions of a shape, in the shape's order. A file may have them in any.
_ORDERS = (
    "rows columns",
    "batch rows columns",
    "m n k",
    "batch m n k",
    "batch h w c f",
    "n h w c f",
    "batch queries keys depth",
    "x y",
    "x y z",
)
# People disagree on the order of these, so they are understood only where written in a usual one.
_ORDERS_AS_WRITTEN = (
    *("m n", "h w", "h w c", "c h w"),
    *("n c h w", "n h w c", "batch c h w", "batch h w c"),
)
_DIMENSIONS = frozenset(" ".join(_ORDERS).split())
_SYNONYMS = {
    "rows": "row nrow nrows numrows",
    "columns": "column col cols ncol ncols numcols numcolumns",
    "batch": "b bs batches batchsize batchcount",
    "h": "height",
    "w": "width",
    "c": "channels",
    "f": "filters",
    "depth": "headdim headdimension",
    "shape": "shapes size sizes problemsize dims dimensions",
}
_NAMES = {word: name for name, words in _SYNONYMS.items() for word in words.split()}
_NOTE = re.compile(
    r"#.*|unnamed\d*|index|idx|id|no|nr|number|line|layer|name|label|model|shape|notes?|comments?"
    r"|count|calls|weight|frequency|repeats?|.*(time|flops?|bytes).*"
)


def column_name(heading: str) -> str:
    """The usual name for a heading in lower case: `n_cols` is `columns`, and `dim 0` is `0`."""
    if heading.startswith("#") and not re.match(r"# ?(of )?(row|col)", heading):
        return heading
    word = re.sub(r"^# ?of |\(.*\)|\[.*\]|[\W_]", "", heading)
    word = re.sub(r"^(size|dim)(?=[a-z\d]$)|(?<=^[a-z])(size|dim)$|^d(?=\d$)", "", word)
    return _NAMES.get(word, word)


def is_dimension(name: str) -> bool:
    return name in _DIMENSIONS


def is_note(name: str) -> bool:
    """Whether whole numbers under this name are known to be no extents."""
    return bool(_NOTE.fullmatch(name))


def dimension_columns(names: list[str]) -> list[int]:
    """The places of the dimensions, in a shape's order. Empty if the header is not understood."""
    dimensions = list(filter(is_dimension, names))
    for order in map(str.split, _ORDERS):
        if sorted(order) == sorted(dimensions):
            return list(map(names.index, order))
    if " ".join(dimensions) in _ORDERS_AS_WRITTEN:
        return list(map(names.index, dimensions))
    if names.count("shape") == 1:
        return [names.index("shape")]
    if dimensions:
        return [names.index(dimensions[0])] if len(dimensions) == 1 else []
    numbered = sorted(name for name in names if re.fullmatch(r"\d", name))
    is_consecutive = "".join(numbered) in (
        "012345678"[: len(numbered)],
        "12345678"[: len(numbered)],
    )
    return list(map(names.index, numbered)) if len(numbered) > 1 and is_consecutive else []
