"""Usage: check_skips.py LIST REPORT...

Fails if a JUnit report has a skipped test that LIST does not allow.
"""

import re
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

allowed = [line for line in Path(sys.argv[1]).read_text().splitlines() if line and not line.startswith("#")]
counts: Counter[str] = Counter()
unexpected = []
for report in sys.argv[2:]:
    for case in ElementTree.parse(report).iter("testcase"):
        if (skipped := case.find("skipped")) is None:
            continue
        line = f"{case.get('classname')}.{case.get('name')}: {skipped.get('message')}"
        if pattern := next((each for each in allowed if re.search(each, line)), None):
            counts[pattern] += 1
        else:
            unexpected.append(line)

for pattern, count in counts.items():
    print(f"{count:4} skipped: {pattern}")
if unexpected:
    sys.exit(f"These tests were skipped, and are not in {sys.argv[1]}:\n" + "\n".join(unexpected))
