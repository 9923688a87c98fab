"""Small stores written out as rows."""

from tests.support import write_rows


def store_rows(lab, rows):
    lab.import_(write_rows(lab.store.path.with_name("rows.jsonl"), rows))


def rows_of(labels, extra=None, **answers):
    """An answer is a verdict, a dict of columns, or None for an item that was not seen."""
    rows = []
    for index, label in enumerate(labels):
        item = {"id": f"item {index}", "text": f"text {index}", "label": label}
        item |= extra(index) if extra else {}
        given = {name: own[index] for name, own in answers.items() if own[index] is not None}
        rows += [
            item | {"classifier": name} | (it if isinstance(it, dict) else {"verdict": it})
            for name, it in given.items()
        ] or [item]
    return rows


def by_name(result):
    return {row["classifier"]: row for row in result.to_dict()["classifiers"]}
