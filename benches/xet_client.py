"""xet_client.py upload|download CAS FOLDER MANIFEST: one transfer; prints the seconds it took.

The clock leaves out Python's start and the import. SHA-256, which only the Hub needs, is off.
"""

import json
import sys
import time
from pathlib import Path

import hf_xet


def upload(endpoint: str, folder: Path, manifest: Path) -> None:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    with hf_xet.XetSession().new_upload_commit(endpoint=endpoint) as commit:
        uploads = [commit.start_upload_file(str(p), sha256=hf_xet.SKIP_SHA256) for p in paths]
    stored = {
        str(p.relative_to(folder)): u.result().xet_info for p, u in zip(paths, uploads, strict=True)
    }
    manifest.write_text(json.dumps({name: [f.hash, f.file_size] for name, f in stored.items()}))


def download(endpoint: str, folder: Path, manifest: Path) -> None:
    with hf_xet.XetSession().new_file_download_group(endpoint=endpoint) as group:
        for name, (digest, size) in json.loads(manifest.read_text()).items():
            group.start_download_file(hf_xet.XetFileInfo(digest, size), str(folder / name))


if __name__ == "__main__":
    direction, cas, folder, manifest = sys.argv[1:]
    start = time.perf_counter()
    {"upload": upload, "download": download}[direction](
        f"local://{cas}", Path(folder), Path(manifest)
    )
    print(time.perf_counter() - start)
