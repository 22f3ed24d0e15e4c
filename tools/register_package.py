"""Usage: register_package.py FOLDER. Makes this Python import Rondel from FOLDER, as if it were installed."""

import sys
import sysconfig
from pathlib import Path

from scikit_build_core.build import prepare_metadata_for_build_wheel

folder = Path(sys.argv[1]).resolve()
prepare_metadata_for_build_wheel(str(folder))  # the version, and the entry points that Thinc looks for
Path(sysconfig.get_path("purelib"), "rondel.pth").write_text(f"{folder}\n")
