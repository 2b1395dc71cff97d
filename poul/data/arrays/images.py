"""A folder of images, with a subfolder for each class."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from poul.data.arrays.files import Array
from poul.data.arrays.records import assemble
from poul.data.arrays.sets import encode_target, input_field
from poul.data.ids import normalise_id
from poul.data.labels import class_names
from poul.data.options import IdRule, Options
from poul.data.records import Records
from poul.data.tables.cells import keyword
from poul.data.words import listed
from poul.protocol.errors import InputError
from poul.protocol.hashing import Bytes
from poul.protocol.schema import FORMAT, INPUT, TARGET, Schema, build_layout

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
FORMATS = ["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM"]
LITTER = {"__macosx", "thumbs.db", "desktop.ini"}
GREY_MODES = {"1", "L", "LA", "I", "I;16", "I;16B", "I;16L"}
SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}
BY_FOLDER = "folder"


class Folder:
    """An image's id is its path in the folder; with `--owner folder`, that is CLASS/OWNER/IMAGE."""

    def __init__(self, root: Path, options: Options, owner: str | None) -> None:
        options.refuse(
            "a folder of images", "label", "labels", "id", "risk", "drop", "types", "columns", "na"
        )
        if options.task not in (None, "classification") or owner not in (None, BY_FOLDER):
            raise InputError(
                f"a folder of images takes only --task classification and --owner {BY_FOLDER}, "
                "which reads CLASS/OWNER/IMAGE"
            )
        self.root, self.owner = root, owner
        found = {normalise_id(path.relative_to(root).as_posix()): path for path in _walk(root, set())}
        self.ids = sorted(name for name, path in found.items() if path.suffix.lower() in SUFFIXES)
        self.paths = [found[name] for name in self.ids]
        if not self.ids:
            raise InputError(f"{root} holds no images ({', '.join(sorted(SUFFIXES))})")
        others = sorted(found.keys() - set(self.ids))
        self.warnings = [f"Files that are not images are left out: {listed(others, 3)}."] if others else []

    def level(self, depth: int, what: str) -> list[str]:
        if shallow := [name for name in self.ids if name.count("/") <= depth]:
            raise InputError(f"{listed(shallow, 3)} in {self.root} must lie in a folder named for the {what}")
        return [name.split("/")[depth] for name in self.ids]

    def records(self, schema: Schema, labelled: bool, rule: IdRule) -> Records:
        shape = schema.layout.fields[0].shape

        def parts(rows: int) -> Iterator[Bytes]:
            for start in range(0, len(self.paths), rows):
                yield np.stack([_pixels(p, shape, schema.resize) for p in self.paths[start : start + rows]])

        arrays = {INPUT: Array(str(self.root), (len(self.ids), *shape), np.dtype(np.uint8), parts)}
        if labelled:
            arrays[TARGET] = encode_target(Array.of(str(self.root), np.array(self.level(0, "class"))), schema)
        owners = self.level(1, "owner: CLASS/OWNER/IMAGE") if self.owner and rule != "any" else None
        return assemble(arrays, schema, self.ids, owners, rule=rule, warnings=self.warnings)


def _walk(folder: Path, above: set[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        raise InputError(f"{folder} is a link to a folder that contains it; remove the link")
    names: set[str] = set()
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name.lower() in LITTER:
                continue
            if (name := normalise_id(entry.name)) in names:
                raise InputError(f"{folder} holds two spellings of the name {name!r}; rename one")
            names.add(name)
            yield from _walk(Path(entry), above | {real}) if entry.is_dir() else [Path(entry)]


def read_images(root: Path, options: Options, *, labelled: bool) -> Records:
    folder = Folder(root, options, options.owner)
    labelled = labelled or all("/" in name for name in folder.ids)
    counts = Counter(map(keyword, folder.level(0, "class"))) if labelled else None
    if counts and SPLITS.issuperset(map(str.lower, counts)):
        raise InputError(
            f"{listed(sorted(counts))} in {root} are not classes; name the training folder itself"
        )
    classes = class_names(counts, str(root), folder.warnings) if counts else ()
    shape = (
        3 if any(map(_is_coloured, folder.paths)) else 1,
        *(options.image_size or _size(folder.paths[0])),
    )
    field = input_field(shape, np.dtype(np.uint8))
    schema = Schema(
        format=FORMAT,
        source="arrays",
        layout=build_layout([field], "classification" if classes else "custom", len(classes)),
        classes=classes,
        owner=options.owner,
        resize=bool(options.image_size),
    )
    return folder.records(schema, labelled, "distinct")


def read_images_as(root: Path, schema: Schema, options: Options, labelled: bool, rule: IdRule) -> Records:
    field = schema.layout.fields[0]
    if (
        schema.source != "arrays"
        or field.dtype != "uint8"
        or len(field.shape) != 3
        or field.shape[0] not in (1, 3)
    ):
        raise InputError(f"{root} is a folder, but the model does not take images; name a file")
    if labelled and schema.layout.task != "classification":
        raise InputError(f"a folder gives each image one class, but the model's task is {schema.layout.task}")
    owner = options.owner or (schema.owner if schema.owner == BY_FOLDER else None)
    return Folder(root, options, owner).records(schema, labelled, rule)


@contextmanager
def _opened(path: Path) -> Iterator["Image"]:
    from PIL import Image

    try:
        with Image.open(path, formats=FORMATS) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not a readable image ({error}); replace or remove it") from error


def _is_coloured(path: Path) -> bool:
    with _opened(path) as image:
        return image.mode not in GREY_MODES


def _size(path: Path) -> tuple[int, int]:
    from PIL import ImageOps

    with _opened(path) as image:
        upright = ImageOps.exif_transpose(image)
    return upright.height, upright.width


def _pixels(path: Path, shape: tuple[int, ...], resize: bool) -> Bytes:
    """Upright, on white where transparent, eight bits a channel."""
    from PIL import Image, ImageOps

    channels, height, width = shape
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode == "F":
            raise ValueError("its pixels are floating-point, which only .npz keeps")
        if image.mode.startswith("I"):
            image = Image.fromarray((np.asarray(image).clip(0, 65_535) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("L" if channels == 1 else "RGB")
    if image.size != (width, height):
        if not resize:
            raise InputError(
                f"{path} is {image.height}x{image.width} pixels, but the records are {height}x{width}. "
                "Scale it, or record with --image-size HEIGHTxWIDTH to scale every image"
            )
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.moveaxis(np.asarray(image).reshape(height, width, channels), 2, 0)
