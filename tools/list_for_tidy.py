"""Usage: list_for_tidy.py BUILD

Prints the units that clang-tidy checks, and writes their commands to BUILD/tidy.
"""

import json
import sys
from pathlib import Path

build = Path(sys.argv[1])
# These are not Rondel's, are not for clang, or repeat the portable kernels or the command's sources.
LEFT_OUT = ("/nanobind/src/", ".cu ", "RONDEL_ISA=portable16", "fuzz_table.dir/Unity", "fuzz_audio.dir/Unity")
# clang does not have these options of g++.
GNU_ONLY = ("-fsched-pressure", "-Wno-subobject-linkage")

entries = []
for entry in json.loads((build / "compile_commands.json").read_text()):
    if not any(word in f"{entry['command']} " for word in LEFT_OUT):
        words = [word for word in entry["command"].split(" ") if word not in GNU_ONLY]
        entries.append({**entry, "command": " ".join(words)})
(build / "tidy").mkdir(exist_ok=True)
(build / "tidy/compile_commands.json").write_text(json.dumps(entries))
print(*dict.fromkeys(entry["file"] for entry in entries), sep="\n")
