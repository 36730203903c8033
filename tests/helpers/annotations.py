"""Writes images and annotation files as the common tools do."""

import json

import numpy as np
from PIL import ExifTags, Image

from linesim.domain.records import Box
from tests.helpers.builders import create_noisy_web

IMAGE_BOX = Box(0, 0, 160, 96)
CLASSES = ["hole", "scratch"]
EXPORTS = ["voc", "voc_with_masks", "voc_exif_rotated", "yolo", "coco", "labelme"]


def write_file(path, content):
    """Write text, a JSON value, an array or a Pillow image."""
    path.parent.mkdir(parents=True, exist_ok=True)
    match content:
        case str():
            path.write_text(content, "utf-8")
        case np.ndarray():
            Image.fromarray(content).save(path)
        case Image.Image():
            content.save(path)
        case _:
            path.write_text(json.dumps(content))


def write_web(*paths):
    for path in paths:
        write_file(path, create_noisy_web(IMAGE_BOX.height, IMAGE_BOX.width))


def write_oriented(path, stored_pixels, orientation):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(stored_pixels).save(path, exif=exif)


def draw_levels(*regions):
    """Return a mask image with each (box, level)."""
    levels = np.zeros((IMAGE_BOX.height, IMAGE_BOX.width), np.uint8)
    for box, level in regions:
        levels[box.to_slices(IMAGE_BOX)] = level
    return levels


def apply_voc_palette(indices):
    image = Image.fromarray(indices)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0] + [0, 0, 128] * 252 + [224, 224, 192])
    return image


def format_voc(defects, size=IMAGE_BOX[2:]):
    objects = "".join(
        f"<object><name>{label}</name><bndbox><xmin>{box.x + 1}</xmin><ymin>{box.y + 1}</ymin>"
        f"<xmax>{box.right}</xmax><ymax>{box.bottom}</ymax></bndbox></object>"
        for label, box in defects
    )
    width, height = size
    size_element = f"<size><width>{width}</width><height>{height}</height></size>"
    return f"<annotation>{size_element}{objects}</annotation>"


def format_yolo(defects):
    rows = []
    for label, box in defects:
        center_and_size = box.x + box.width / 2, box.y + box.height / 2, box.width, box.height
        numbers = np.divide(center_and_size, IMAGE_BOX[2:] * 2)
        rows.append(" ".join([str(CLASSES.index(label)), *(f"{n:.6f}" for n in numbers)]) + "\n")
    return "".join(rows)


def build_labelme(shapes):
    return {"shapes": shapes, "imageWidth": IMAGE_BOX.width, "imageHeight": IMAGE_BOX.height}


def build_coco(objects_by_name):
    """Each object is a dictionary of fields. Its class is `hole` by default."""
    size = {"width": IMAGE_BOX.width, "height": IMAGE_BOX.height}
    return {
        "images": [{"id": i, "file_name": name, **size} for i, name in enumerate(objects_by_name)],
        "annotations": [
            {"image_id": image_id, "category_id": 1} | fields
            for image_id, objects in enumerate(objects_by_name.values())
            for fields in objects
        ],
        "categories": [{"id": i, "name": name} for i, name in enumerate(CLASSES, 1)],
    }


def write_export(root, export):
    """Write 12 images with one defect and 2 clean ones. Return the (label, box) list of each."""
    defects_by_stem, coco_objects = {}, {}
    for index in range(14):
        stem, label = f"line{index // 7}_{index:02}", CLASSES[index % 2]
        size, contrast = ((18, 18), 70) if label == "hole" else ((5, 50), -70)
        box = Box(15 + 9 * index, 10 + 2 * index, *size)
        defects_by_stem[stem] = defects = [(label, box)] if index < 12 else []
        indices = draw_levels(*((box, 1 + index % 2) for _ in defects))
        web = create_noisy_web(*indices.shape, seed=index)
        pixels = (web + contrast * (indices > 0)).astype(np.uint8)
        if export == "yolo":
            write_file(root / f"images/train/{stem}.png", pixels)
            write_file(root / f"labels/train/{stem}.txt", format_yolo(defects))
            write_file(root / "data.yaml", "train: images/train\nnames: [hole, scratch]\n")
        elif export == "coco":
            write_file(root / f"train2017/{stem}.png", pixels)
            coco_objects[f"{stem}.png"] = [
                {"bbox": box, "category_id": 1 + index % 2} for _ in defects
            ]
            write_file(root / "annotations/instances_train2017.json", build_coco(coco_objects))
        elif export == "labelme":
            write_file(root / f"{stem}.png", pixels)
            rectangle = {"shape_type": "rectangle", "points": [box[:2], (box.right, box.bottom)]}
            shapes = [{"label": label, **rectangle} for _ in defects]
            write_file(root / f"{stem}.json", build_labelme(shapes))
        else:
            stored, orientation = (np.rot90(pixels), 6) if "exif" in export else (pixels, 1)
            write_oriented(root / f"JPEGImages/{stem}.png", stored, orientation)
            write_file(root / f"Annotations/{stem}.xml", format_voc(defects))
        if export == "voc_with_masks":
            for directory in ("SegmentationClass", "SegmentationObject"):
                write_file(root / f"{directory}/{stem}.png", apply_voc_palette(indices))
    return defects_by_stem


def list_defects(image):
    return [(defect.label, defect.box) for defect in image.defects]
