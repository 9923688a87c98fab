"""Which stored names mean the same label, so that classifiers can be compared."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from routelab.core.verdict import NOTHING_FITS, denial_of, label_key
from routelab.evaluation.design import Flags, Ints


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Labels as small codes. The code 0 is no label."""

    code_of: Ints
    """The code of each stored label id."""
    names: dict[int, str]
    denied: Ints
    """By code: the label that an answer such as "not urgent" rules out, else 0."""
    escape: int
    """The code that some classifier's escape has, else 0."""
    keys: dict[str, int]
    note: str | None

    @cached_property
    def has_synonyms(self) -> bool:
        """Whether two stored ids share a code."""
        return bool(np.bincount(self.code_of)[1:].max(initial=0) > 1)

    def name(self, code: int) -> str:
        return self.names.get(code, "(no answer)")

    def find(self, name: str) -> int | None:
        return self.keys.get(label_key(name))

    def is_right(self, answer: Ints, label: Ints) -> Flags:
        denied = self.denied[answer]
        right: Flags = np.where(denied != 0, denied != label, answer == label) & (label != 0)
        return right


def build_vocabulary(
    stored: Mapping[int, str],
    renamed: Mapping[str, str],
    labelled: Iterable[int],
    answered: Iterable[Iterable[int]],
    escaped: Collection[int],
) -> Vocabulary:
    """`labelled`, `answered` (for each classifier) and `escaped` are the label ids used in each way."""
    codes: dict[str, int] = {}
    code_of = np.zeros(max(stored, default=0) + 1, dtype=np.int64)
    for id_, name in stored.items():
        code_of[id_] = codes.setdefault(label_key(name), len(codes) + 1)
    names = {int(code_of[id_]): name for id_, name in reversed(list(stored.items()))}

    def coded(ids: Iterable[int]) -> set[int]:
        return {int(code_of[id_]) for id_ in ids} - {0}

    in_labels, in_answers = coded(labelled), [coded(ids) for ids in answered]
    generic = {codes[name] for name in NOTHING_FITS if name in codes}
    # An escape such as `chat` is a real label if another classifier gives it as an answer.
    alike = generic | (coded(escaped) - set().union(*in_answers))
    if any(len(used & alike) > 1 for used in (in_labels, *in_answers)):
        # Someone tells two of them apart, so only what is never given as an answer is an escape.
        alike -= set().union(*in_answers) if len(in_labels & alike) < 2 else alike
    alike &= in_labels.union(*in_answers, coded(escaped))
    note = None
    if len(alike) > 1:
        kept = min(alike, key=lambda code: (code not in in_labels, code))
        others = ", ".join(f'"{names.pop(code)}"' for code in sorted(alike - {kept}))
        note = f'{others} and "{names[kept]}" each mean that nothing fits, and count as one label.'
        code_of[np.isin(code_of, list(alike))] = kept

    escape = min(coded(escaped), default=0)
    keys = {label_key(name): int(code_of[id_]) for id_, name in stored.items()}
    denied = np.zeros(len(codes) + 1, dtype=np.int64)
    for key, code in keys.items():
        denial = codes.get(label_key(denial_of(key)))
        if denial is not None and denial not in in_labels and key not in ("yes", "true"):
            denied[denial] = code
    keys |= {key: keys[label_key(name)] for key, name in renamed.items()}
    return Vocabulary(code_of, names, denied, escape, keys, note)
