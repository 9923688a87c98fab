"""Tiny notebooks, since a kernel is slow enough to start without our own."""

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook


def write_notebook(path, *cells, parameters="store = None"):
    code = [
        new_code_cell(parameters, metadata={"tags": ["parameters"]}),
        *map(new_code_cell, cells),
    ]
    nbformat.write(new_notebook(cells=[new_markdown_cell("# Mine"), *code]), path)
    return path


def files_in(folder):
    return {it: it.read_bytes() for it in folder.rglob("*") if it.is_file()}
