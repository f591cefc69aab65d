"""Writers of small stand-ins for the publishers' files, in their layouts. Each returns what it wrote."""

import gzip
import io
import itertools
import struct
import tarfile
import zipfile

import h5py
import numpy as np
from PIL import Image
from scipy.io import savemat

SPRITES_ZIP = "Sprites-3ce4048c5227802bd8f1888e293fd3afdba91c0c.zip"
DSPRITES = "dsprites_ndarray_co1sh3sc6or40x32y32_64x64"
CARS = "nips2015-analogy-data.tar.gz"
NORB = {
    "training": "smallnorb-5x46789x9x18x6x2x96x96-training-{}.mat.gz",
    "testing": "smallnorb-5x01235x9x18x6x2x96x96-testing-{}.mat.gz",
}
# An MPI3D file has no labels, so only a whole grid can be read. The fixture small_mpi3d puts these in place.
MPI3D_GRID, MPI3D_FIRST_GRID = (3, 2, 1, 1, 2, 1, 2), (2, 1, 1, 1, 2, 1, 2)
SPRITE_LAYERS = ("body", "bottomwear", "topwear", "hair")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array


def shapes3d_labels(classes):
    return np.array([0, 0, 0, 0.75, 0, -30]) + classes * np.array([0.1, 0.1, 0.1, 1 / 14, 1, 30 / 7])


def write_shapes3d(path, count=24, seed=0):
    """Random rows of the grid, in random order. Returns the images and their classes."""
    classes = np.random.default_rng(seed).integers(0, (10, 10, 10, 8, 4, 15), (count, 6))
    images = noise(count, 64, 64, 3, seed=seed)
    with h5py.File(path, "w") as file:
        file.create_dataset("images", data=images, chunks=(min(count, 10), 32, 32, 1), compression="gzip")
        file["labels"] = shapes3d_labels(classes)
    return images, classes


def write_arrow(path, side=64):
    """A red bar that reaches right from the centre, with an alpha channel. Returns its RGB."""
    picture = np.zeros((side, side, 4), dtype=np.uint8)
    picture[..., 3] = 77
    picture[side * 7 // 16 : side * 9 // 16, side // 2 : side * 7 // 8, :3] = (230, 40, 20)
    Image.fromarray(picture).save(path, "PNG")
    return picture[..., :3]


def write_airplane(path, grid=(3, 4), **replacements):
    """Returns the images, colours x views x 64 x 64 x 3. The file holds them as floats from 0 to 0.5."""
    colours, views = grid
    images = noise(colours, views, 64, 64, 3)
    arrays = {
        "images": images.astype(np.float32) / 510,
        "colors": np.arange(colours) / colours,
        "views": 2 * np.pi * np.arange(views) / views,
        **replacements,
    }
    write_hdf5(path, **{f"airplane/0001/{name}": one for name, one in arrays.items() if one is not None})
    return images


def write_teapots(path, count=20, **replacements):
    """Returns the images and their factors."""
    images = noise(count, 64, 64, 3)
    factors = np.random.default_rng(0).random((count, 5)) * (2 * np.pi, np.pi / 2, 1, 1, 1)
    np.savez(path, **{"images": images.astype(np.int32), "gts": factors, **replacements})
    return images, factors


def write_faces(path, identities=1, legacy=False):
    """A .pth or a .npy, by the suffix of `path`. Returns the images, identities x 21 x 11 x 11 x 64 x 64."""
    images = noise(identities, 21, 11, 11, 64, 64)
    if path.suffix == ".npy":
        np.save(path, images)
    else:
        import torch

        torch.save(torch.from_numpy(images), path, _use_new_zipfile_serialization=not legacy)
    return images


def write_bloodmnist(path, side=28, **replacements):
    """12 training, 3 validation and 5 test images. Returns them in that order."""
    images = noise(20, side, side, 3)
    arrays = {}
    for prefix, part in zip(("train", "val", "test"), np.split(images, [12, 15]), strict=True):
        arrays[f"{prefix}_images"] = part
        arrays[f"{prefix}_labels"] = (np.arange(len(part), dtype=np.uint8) % 8)[:, None]
    np.savez_compressed(path, **{**arrays, **replacements})
    return images


def sprite_sheet(depth, style):
    """In each tile, layer `depth` is opaque from pixel row 10 x depth down, so all five layers show.

    Its colour is (10 x depth + style, tile row, tile column). The last pixel column is transparent white.
    """
    sheet = np.zeros((21, 64, 13, 64, 4), dtype=np.uint8)
    for row, column in itertools.product(range(21), range(13)):
        sheet[row, 10 * depth :, column] = (10 * depth + style, row, column, 255)
    sheet[:, :, :, -1] = (255, 255, 255, 0)
    return sheet.reshape(1344, 832, 4)


def write_sprites(path, styles=(2, 1, 1, 2), replacements=None):
    """The repository as GitHub zips it, with that many styles of each layer. Returns the sheets by name."""
    sheets = {
        f"{layer}/{style}.png": sprite_sheet(depth, style)
        for depth, layer in enumerate(SPRITE_LAYERS)
        for style in range(styles[depth])
    }
    sheets = {**sheets, "shoes/1.png": sprite_sheet(4, 1), **(replacements or {})}
    with zipfile.ZipFile(path, "w") as archive:
        for name, sheet in sheets.items():
            if sheet is not None:
                content = io.BytesIO()
                Image.fromarray(sheet).save(content, "PNG", compress_level=1)
                archive.writestr(f"{path.stem}/{name}", content.getvalue())
    return sheets


def write_dsprites(path, count=40, **replacements):
    """An .npz or an .hdf5, by the suffix of `path`. Returns the masks and their classes, without the colour."""
    classes = np.random.default_rng(0).integers(0, (1, 3, 6, 40, 32, 32), (count, 6))
    arrays = {"imgs": noise(count, 64, 64) // 200, "classes": classes, **replacements}
    values = (1, 1, 0.5, 0, 0, 0) + classes * (0, 1, 0.1, 2 * np.pi / 39, 1 / 31, 1 / 31)
    if path.suffix == ".hdf5":
        with h5py.File(path, "w") as file:
            file.create_dataset("imgs", data=arrays["imgs"], chunks=True, compression="gzip")
            file["latents/classes"], file["latents/values"] = arrays["classes"], values
    else:
        np.savez_compressed(
            path,
            metadata=np.array({"title": "a pickle"}),
            imgs=arrays["imgs"],
            latents_classes=arrays["classes"],
            latents_values=values,
        )
    return arrays["imgs"], classes[:, 1:]


def write_scream(path, width=430, height=548):
    """Red rises to the right and green downwards, so that a patch shows where it was cut."""
    down, across = np.indices((height, width))
    picture = np.stack([255 * across / width, 255 * down / height, np.full_like(down, 90)], axis=-1)
    Image.fromarray(picture.astype(np.uint8)).save(path, "JPEG", quality=95)


def write_mpi3d(path, count=24):
    images = noise(count, 64, 64, 3)
    np.savez(path, images=images)
    return images


def car_mesh(number, key="im", shape=(128, 128, 3, 24, 4)):
    """Each view has the colour (number, 10 x azimuth, 60 x elevation), but is white in its top right corner."""
    views = np.full(shape, number, np.uint8)
    views[:, :, 1], views[:, :, 2] = 10 * np.arange(shape[3])[:, None], 60 * np.arange(shape[4])
    views[:32, 64:] = 255
    content = io.BytesIO()
    savemat(content, {key: views, "mask": np.ones_like(views[:, :, 0])}, do_compression=True)
    return content.getvalue()


def write_cars3d(path, numbers=(7,), replacements=None):
    """list.txt has the cars in that order, and the archive in ascending order."""
    members = {
        "data/sprites/car_001_mesh.mat": b"another dataset",
        **{f"data/cars/car_{number:03}_mesh.mat": car_mesh(number) for number in sorted(numbers)},
        "data/cars/list.txt": "".join(f"car_{number:03}_mesh\n" for number in numbers).encode(),
        **(replacements or {}),
    }
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, content in members.items():
            if content is not None:
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def norb_bytes(array):
    magic = 0x1E3D4C55 if array.dtype == np.uint8 else 0x1E3D4C54
    sizes = (*array.shape, 1, 1)[: max(3, array.ndim)]
    return struct.pack(f"<{2 + len(sizes)}i", magic, array.ndim, *sizes) + array.tobytes()


def write_smallnorb(folder, count=7):
    """All six files. Returns the stereo pairs, categories and info rows, with the training half first."""
    pairs = noise(2 * count, 2, 96, 96)
    categories = (np.arange(2 * count) % 5).astype("<i4")
    info = (np.random.default_rng(0).integers(0, (10, 9, 18, 6), (2 * count, 4)) * (1, 1, 2, 1)).astype("<i4")
    for part, array in (("dat", pairs), ("cat", categories), ("info", info)):
        for name, half in zip(NORB.values(), np.split(array, 2), strict=True):
            (folder / name.format(part)).write_bytes(gzip.compress(norb_bytes(half), 1))
    return pairs, categories, info


# dataset -> (file name, writer)
STAND_INS = {
    "3dshapes": ("3dshapes.h5", write_shapes3d),
    "arrow": ("arrow_64.png", lambda path: write_arrow(path, side=16)),
    "airplane": ("modelnet_color_single_64_64.h5", write_airplane),
    "teapots": ("teapots.npz", write_teapots),
    "faces": ("basel_face_renders.npy", write_faces),
    "bloodmnist": ("bloodmnist.npz", write_bloodmnist),
    "sprites": (SPRITES_ZIP, lambda path: write_sprites(path, styles=(1, 1, 1, 1))),
    "dsprites": (f"{DSPRITES}.npz", write_dsprites),
    "mpi3d-toy": ("mpi3d_toy.npz", write_mpi3d),
    "mpi3d-realistic": ("mpi3d_realistic.npz", write_mpi3d),
    "mpi3d-real": ("mpi3d_real.npz", write_mpi3d),
    "cars3d": (CARS, write_cars3d),
    "smallnorb": (NORB["training"].format("dat"), lambda path: write_smallnorb(path.parent)),
}
