"""Names what pictures show: python -m classifier.predict model PICTURE..."""

import json
import sys
from pathlib import Path

import keras
import numpy as np
from images import folders

pulled, files = Path(sys.argv[1]), sys.argv[2:]
classes = json.loads((pulled / "outputs/classes.json").read_text())
model = keras.saving.load_model(pulled / "model.keras", compile=False)
chances = model.predict(np.stack([folders.read(each) for each in files]), verbose=0)
for file, row in zip(files, chances, strict=True):
    print(f"{file}: {classes[row.argmax()]} ({row.max():.0%})")
