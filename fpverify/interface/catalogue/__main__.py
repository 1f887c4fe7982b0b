"""Usage: python -m fpverify.interface.catalogue FOLDER"""

import sys
from pathlib import Path

from fpverify.files import write_text
from fpverify.interface.catalogue import entries

if len(sys.argv) != 2:
    sys.exit(__doc__)
for name, query, status in entries():
    path = Path(sys.argv[1], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, query.text(status))
