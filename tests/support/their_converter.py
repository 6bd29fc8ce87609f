"""Runs llama.cpp's converter: `their_converter.py SOURCE CHECKPOINT...` writes theirs.gguf, in Q8_0, into each.
Of a checkpoint with a vision tower, it writes only that, in F32.

It needs a process of its own, as it brings its own `gguf` package.
"""

import sys
from importlib import import_module
from pathlib import Path

source, *checkpoints = map(Path, sys.argv[1:])
sys.path[:1] = [str(source), str(source / "gguf-py")]
gguf, conversion = import_module("gguf"), import_module("conversion")

for folder in checkpoints:
    settings = conversion.ModelBase.load_hparams(folder, False)
    if "vision_config" in settings:
        architecture = conversion.get_model_architecture(settings, conversion.ModelType.MMPROJ)
        family = conversion.get_model_class(architecture, mmproj=True)
        family(folder, gguf.LlamaFileType.ALL_F32, folder / "theirs.gguf").write()
        continue
    family = conversion.get_model_class(conversion.get_model_architecture(settings, conversion.ModelType.TEXT))
    family.no_mtp = True
    model = family(folder, gguf.LlamaFileType.MOSTLY_Q8_0, folder / "theirs.gguf")
    getattr(model, "impl", model).set_vocab = lambda: None  # It knows only published tokenizers.
    model.write()
