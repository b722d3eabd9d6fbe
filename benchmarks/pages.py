"""Measures the line finder's CPU time for a page, and the memory that a PDF of 20 pages and one of 200 take to read.

The reader is a small one after one step, as its size does not depend on the number of pages.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from reprise.data.pages.baselines import find_baselines
from reprise.runner.startup import load_backend

TRAIN = Path(__file__).parents[1] / "train.py"
A4 = (2480, 3508)  # at 300 dpi


def scanned_page(size, lines):
    rng = np.random.default_rng(0)
    image = Image.fromarray(rng.normal(225, 4, size[::-1]).clip(0, 255).astype(np.uint8))
    for number in range(lines):
        text = " ".join("".join(rng.choice(list("etaoinshrdlu"), rng.integers(2, 9))) for _ in range(size[0] // 170))
        ImageDraw.Draw(image).text((150, 200 + 62 * number), text, 40, ImageFont.load_default(44))
    return image


def peak_megabytes(*flags):
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([sys.executable, TRAIN, *flags], stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read().decode())
    return usage.ru_maxrss * 1024 / 1e6


def memory(folder):
    run = f"--run_dir={folder / 'run'}"
    peak_megabytes(run, "--task=ocr", "--dataset=demo", "--max_steps=1", "--language_model=none")
    page = scanned_page((1240, 1754), 3)
    peaks = {}
    for count in (20, 200):
        book = folder / f"{count}.pdf"
        page.save(book, save_all=True, append_images=[page] * (count - 1), resolution=150, quality=90)
        peaks[count] = peak_megabytes(run, "--mode=predict", f"--input={book}", f"--output={folder / 'out.pdf'}")
        print(f"{count} pages, {book.stat().st_size / 1e6:.0f} MB: a peak of {peaks[count]:.0f} MB", flush=True)
    return {"peak_mb_20_pages": round(peaks[20]), "peak_200_over_20_pages": round(peaks[200] / peaks[20], 3)}


def finding():
    load_backend("tensorflow")
    from reprise.models.line_finder import LineFinder

    finder = LineFinder.with_weights()
    page = np.asarray(scanned_page(A4, 50))
    find_baselines(page, finder.mark)
    began = time.process_time()
    lines = find_baselines(page, finder.mark)
    seconds = time.process_time() - began
    print(f"{len(lines)} lines are found on an A4 page that has 50, in {seconds:.2f} CPU seconds")
    return {"finding_cpu_s": round(seconds, 2), "lines_found_of_50": len(lines)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(memory(Path(scratch)) | finding()))
