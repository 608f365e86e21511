"""Pack a suite's files for another machine, and unpack them there."""

import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nofluke.formats import limits
from nofluke.formats.text import shown
from nofluke.model.errors import UsageError
from nofluke.model.summary import Fingerprint
from nofluke.suite.fingerprint import changed_parts, code_files, fingerprint
from nofluke.suite.loading import Suite, load_suite
from nofluke.suite.sources import files_under
from nofluke.workers.workload import Workload


class ChildSpec(NamedTuple):
    """How to load a job again from its files, which must match `fingerprint`."""

    suite_file: Path
    search: list[Path]
    overrides: Mapping[str, Any]
    repeats: int
    run_id: str
    cases: list[str]
    fingerprint: Fingerprint

    def load(self) -> Workload:
        os.chdir(self.search[-1])
        suite = load_suite(self.suite_file, self.overrides).with_repeats(self.repeats)
        found = fingerprint(suite, code_files(suite, self.search))
        if changed := changed_parts(self.fingerprint, found):
            raise UsageError(
                f"the {changed} that reached the worker differs from this run's",
                fix="Do not edit the suite during a run, and list the target's files under `code`.",
            )
        return Workload(suite.only(self.cases), self.search, self.run_id)


class Bundle(NamedTuple):
    """`spec` names paths under `base`, which is the archive's root."""

    archive: bytes
    base: Path
    spec: ChildSpec

    def unpack(self, folder: Path) -> ChildSpec:
        with zipfile.ZipFile(io.BytesIO(self.archive)) as archive:
            for member in archive.infolist():
                Path(archive.extract(member, folder)).chmod(member.external_attr >> 16 & 0o777)
        search = [folder / path.relative_to(self.base) for path in self.spec.search]
        for path in search:
            path.mkdir(parents=True, exist_ok=True)
        suite_file = folder / self.spec.suite_file.relative_to(self.base)
        return self.spec._replace(suite_file=suite_file, search=search)


def pack(suite: Suite, code: list[Path], spec: ChildSpec) -> Bundle:
    """All that is fingerprinted, and the suite's folder less hidden files, which may hold keys."""
    beside = [
        path
        for path in files_under(suite.folder)
        if not any(part.startswith(".") for part in path.relative_to(suite.folder).parts)
    ]
    cases = suite.cases.values()
    folders = {case.workspace for case in cases if case.workspace}
    folders |= {case.folder for case in cases} - {suite.folder}
    named = [*code, *(case.path for case in cases), *(f for d in folders for f in files_under(d))]
    files = sorted({Path(os.path.normpath(path)) for path in (*beside, *named)})
    if sum(path.stat().st_size for path in files) > limits.DOCUMENT_BYTES:
        raise UsageError(
            f"is over the limit of {limits.DOCUMENT_BYTES // limits.MIB} MiB for workers",
            place=shown(suite.folder),
            fix="Give the suite a folder of its own, and put large data where workers can read it.",
        )
    base = Path(os.path.commonpath([*spec.search, *(path.parent for path in files)]))
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in files:
            archive.write(path, path.relative_to(base))
    return Bundle(data.getvalue(), base, spec)
