"""Word a lint report for a terminal or a CI log."""

from nofluke.audit.lint.project import LintReport
from nofluke.formats.escape import plain
from nofluke.model.words import counted


def lint_text(report: LintReport) -> str:
    lines = []
    for finding in report.findings:
        lines.append(plain(f"{finding.file}:{finding.line}: {finding.rule}: {finding.message}"))
        lines += [f"  fix: {finding.fix}", ""]
    found = counted(len(report.findings), "finding") if report.findings else "No findings"
    silenced = f", {len(report.silenced):,} silenced" if report.silenced else ""
    lines.append(f"{found} in {counted(report.files, 'file')}{silenced}.")
    if report.findings:
        first = report.findings[0]
        mark = "//" if first.file.endswith(("js", "jsx", "ts", "tsx")) else "#"
        example = f"{mark} nofluke: ignore[{first.rule}]"
        lines.append(f"To silence one, put a comment such as `{example}` on its line or above it.")
    return "\n".join(lines)
