"""The model folder: JSON and safetensors, the encoder, and a card. Nothing in it is a pickle."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from itertools import chain, count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load as load_tensors
from safetensors.numpy import save as dump_tensors

from routelab.core.errors import ModelError
from routelab.core.files import replacing_folder, scratch_folder
from routelab.core.hashing import version_hash
from routelab.learn.axis import AxisModel, EncoderHead
from routelab.learn.card import write_card
from routelab.learn.encoder import GRAPH_FILE, TOKENIZER_FILE, Encoder
from routelab.learn.lexicon import Lexicon
from routelab.learn.unseen import UnseenAnswers

FORMAT = "routelab-model"
FORMAT_VERSION = 2
"""Goes up with any change to the files, or to how a text is turned into terms or tokens."""
_VERSION_SALT = 1
"""Tuned thresholds are tied to a model's version, so a new format must not change it."""

_MANIFEST, _TERMS, _WEIGHTS, _CARD = "model.json", "terms.json", "weights.safetensors", "README.md"
_GRAPH, _TOKENIZER = f"encoder/{GRAPH_FILE}", f"encoder/{TOKENIZER_FILE}"
_OWN_NAMES = {_MANIFEST, _TERMS, _WEIGHTS, _CARD, "encoder", ".DS_Store"}

_DECIDING = ("kind", "labels", "threshold", "least_known")
_DESCRIBING = ("certified", "max_error", "bound_on", "facts")


class Contents(NamedTuple):
    axes: dict[str, AxisModel]
    preparation: dict[str, Any]
    seen: dict[str, NDArray[np.int64]]
    boilerplate: frozenset[int]
    encoder: Encoder | None


class Saved(NamedTuple):
    folder: Path
    """Where the model is."""
    previous: Path | None
    """Where the model that it replaced is kept."""


def check_destination(path: str | os.PathLike[str]) -> None:
    """Refuses a place where saving would fail, or would destroy anything but an older model."""
    folder = Path(path).expanduser()
    try:
        names = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
        if folder.is_file() or (names and not _is_model(folder)):
            raise ModelError(
                f"{folder} exists and is not a routelab model, so it will not be replaced. "
                "Choose a new or empty folder."
            )
        if foreign := sorted(names - _OWN_NAMES):
            raise ModelError(
                f"{folder} holds {foreign[0]}, which is not part of the model and would be lost. "
                "Move it, or choose another folder."
            )
        parent = next((path for path in folder.resolve().parents if path.exists()), folder)
        if not parent.is_dir() or not os.access(parent, os.W_OK):
            raise ModelError(f"Cannot write {folder}: {parent} is not a writable folder.")
    except OSError as error:
        raise ModelError(f"Cannot write {folder}: {error.strerror or error}.") from None


def version_of(contents: Contents) -> str:
    digest = hashlib.sha256()
    for name, tensor in _tensors(contents).items():
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(tensor).data)
    return version_hash(
        _VERSION_SALT,
        [
            (name, _settings(axis, _DECIDING), axis.lexicon.terms)
            for name, axis in contents.axes.items()
        ],
        contents.preparation,
        contents.encoder and contents.encoder.fingerprint,
        digest.hexdigest(),
    )


def write_folder(path: Path, contents: Contents, *, replace: bool = True) -> Saved:
    """Save a model. This is the only code that replaces a model folder, and it loses no model.

    A different model at `path` is renamed to `NAME-VERSION`, never copied, so an interrupt cannot
    leave half of it. With `replace` off it stays, and the new one gets such a name instead.
    """
    check_destination(path)
    folder = path.expanduser().resolve()
    try:
        files = _files(contents)
    except (TypeError, ValueError) as error:
        raise ModelError(f"The model's labels and settings must fit in JSON: {error}.") from None
    try:
        if not replace and _is_model(folder):
            places = chain([folder], _versioned_names(folder, version_of(contents)))
            folder = next(place for place in places if _is_free(place) or _holds(place, files))
        if _holds(folder, files):
            return Saved(folder, None)
        return Saved(folder, _put_in_place(folder, files))
    except OSError as error:
        raise ModelError(f"Cannot write {path}: {error.strerror or error}.") from None


def read_folder(path: Path) -> Contents:
    folder = path.expanduser()
    if not folder.is_dir():
        raise ModelError(f"There is no model folder at {path}. `routelab train --out` makes one.")
    if not (folder / _MANIFEST).exists():
        raise ModelError(f"{path} is not a routelab model: it has no {_MANIFEST}.")
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise ModelError(f"{path} is not a routelab model: its {_MANIFEST} is another kind.")
        if manifest["format_version"] > FORMAT_VERSION:
            raise ModelError(
                f"{path} has format {manifest['format_version']}, and this routelab reads up to "
                f"{FORMAT_VERSION}. Upgrade routelab, or train the model again."
            )
        return _contents(folder, manifest)
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, SafetensorError) as error:
        raise ModelError(f"{path} is damaged ({error}). Copy or train it again.") from None


def _is_model(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / _MANIFEST).read_bytes())["format"] == FORMAT)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _settings(axis: AxisModel, names: tuple[str, ...]) -> dict[str, Any]:
    head = axis.head and {k: v for k, v in _parts(axis.head).items() if isinstance(v, float)}
    return {name: getattr(axis, name) for name in names} | {"head": head}


def _parts(head: EncoderHead) -> dict[str, Any]:
    return {field.name: getattr(head, field.name) for field in fields(head)}


def _tensors(contents: Contents) -> dict[str, NDArray[Any]]:
    tensors: dict[str, NDArray[Any]] = {
        "boilerplate": np.array(sorted(contents.boilerplate), dtype=np.int64)
    }
    for index, axis in enumerate(contents.axes.values()):
        parts = {"rarity": axis.lexicon.rarity, "table": axis.table, "bias": axis.bias}
        if axis.head is not None:
            parts |= {f"head.{k}": v for k, v in _parts(axis.head).items() if np.ndim(v)}
        tensors |= {f"{index}.{name}": tensor for name, tensor in parts.items()}
    return tensors


def _halved(tensor: NDArray[Any]) -> NDArray[Any]:
    """Convert to half precision if that loses nothing."""
    if tensor.dtype == np.float32 and np.array_equal(half := tensor.astype(np.float16), tensor):
        tensor = half
    return np.ascontiguousarray(tensor)


def _widened(tensor: NDArray[Any]) -> NDArray[Any]:
    return tensor.astype(np.float32) if tensor.dtype == np.float16 else tensor


def _files(contents: Contents) -> dict[str, bytes]:
    axes, encoder = contents.axes, contents.encoder
    tensors = {name: _halved(tensor) for name, tensor in _tensors(contents).items()}
    for index, name in enumerate(axes):
        tensors[f"{index}.seen"] = contents.seen.get(name, np.empty(0, dtype=np.int64))
        if (unseen := axes[name].unseen) is not None:
            tensors |= {f"{index}.unseen.{key}": held for key, held in unseen.arrays().items()}
    files = {
        _WEIGHTS: dump_tensors(tensors),
        _TERMS: json.dumps([axis.lexicon.terms for axis in axes.values()]).encode(),
    }
    if encoder is not None:
        files |= {_GRAPH: encoder.graph, _TOKENIZER: encoder.tokenizer}
    version = version_of(contents)
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "version": version,
        "encoder": encoder and encoder.name,
        "preparation": contents.preparation,
        "axes": [
            {"name": name, **_settings(axis, _DECIDING + _DESCRIBING)}
            | ({"unseen_values": axis.unseen.values} if axis.unseen else {})
            for name, axis in axes.items()
        ],
        "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
    }
    files[_MANIFEST] = json.dumps(manifest, indent=2, allow_nan=False).encode()
    card = write_card(axes, version, encoder.name if encoder else None)
    return files | {_CARD: card.encode("utf-8", "replace")}


def _contents(folder: Path, manifest: dict[str, Any]) -> Contents:
    def checked(name: str) -> bytes:
        data = (folder / name).read_bytes()
        if hashlib.sha256(data).hexdigest() != manifest["sha256"][name]:
            raise ValueError(f"{name} is not the file that was saved")
        return data

    tensors = {name: _widened(tensor) for name, tensor in load_tensors(checked(_WEIGHTS)).items()}
    terms = json.loads(checked(_TERMS))
    axes, seen = {}, {}
    for index, settings in enumerate(manifest["axes"]):
        own = {k.partition(".")[2]: v for k, v in tensors.items() if k.startswith(f"{index}.")}
        head = {k.removeprefix("head."): v for k, v in own.items() if k.startswith("head.")}
        unseen = {k.removeprefix("unseen."): v for k, v in own.items() if k.startswith("unseen.")}
        settings["threshold"] = float(settings["threshold"])
        if len(settings["labels"]) != own["table"].shape[1]:
            raise ValueError("the labels do not match the weights")
        axes[settings["name"]] = AxisModel(
            lexicon=Lexicon(terms[index], own["rarity"]),
            table=own["table"],
            bias=own["bias"],
            head=settings["head"] and EncoderHead(**(settings["head"] | head)),
            unseen=UnseenAnswers(settings["unseen_values"], **unseen) if unseen else None,
            **{name: settings[name] for name in _DECIDING + _DESCRIBING},
        )
        seen[settings["name"]] = own["seen"]
    encoder = None
    if manifest["encoder"] is not None:
        encoder = Encoder(manifest["encoder"], checked(_GRAPH), checked(_TOKENIZER))
    boilerplate = frozenset(tensors["boilerplate"].tolist())
    contents = Contents(axes, manifest["preparation"], seen, boilerplate, encoder)
    if version_of(contents) != manifest["version"]:
        # The manifest may be edited, but a certificate is about the model as it was saved.
        for axis in axes.values():
            axis.certified = False
    return contents


def _put_in_place(folder: Path, files: dict[str, bytes]) -> Path | None:
    """Returns where the model that was in `folder` is now."""
    version = saved_version(folder) or "empty"
    kept = next(filter(_is_free, _versioned_names(folder, version)))
    with replacing_folder(folder, keep_old_as=kept, error=ModelError) as draft:
        for name, data in files.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_bytes(data)
    if not _is_model(kept):
        with suppress(FileNotFoundError):
            kept.rmdir()  # The folder was empty.
        return None
    # Going back and forth between two models must not pile up copies of them.
    for earlier in takewhile(lambda place: place != kept, _versioned_names(folder, version)):
        if _holds(earlier, _read_files(kept)):
            with scratch_folder(folder.parent) as scratch:
                kept.rename(scratch / kept.name)
            return earlier
    return kept


def _versioned_names(folder: Path, version: str) -> Iterator[Path]:
    """Yield `NAME-VERSION`, `NAME-VERSION-2` and so on: a version may have several certificates."""
    name = f"{folder.name}-{version}"
    yield folder.with_name(name)
    yield from (folder.with_name(f"{name}-{number}") for number in count(2))


def saved_version(folder: Path) -> str | None:
    """Read the version from the manifest, even if the weights are damaged. None if no model."""
    if not _is_model(folder):
        return None
    manifest = json.loads((folder / _MANIFEST).read_bytes())
    version = str(manifest.get("version", ""))
    return version if version.isalnum() else "previous"


def _is_free(path: Path) -> bool:
    return not os.path.lexists(path)


def _holds(folder: Path, files: dict[str, bytes]) -> bool:
    """Tell whether `folder` is a complete copy of the model in `files`."""
    return _is_model(folder) and _read_files(folder) == files


def _read_files(folder: Path) -> dict[str, bytes]:
    return {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for file in folder.rglob("*")
        if file.is_file() and file.name != ".DS_Store"
    }
