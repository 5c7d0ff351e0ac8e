"""Prints `N passed, N failed, N skipped` for a folder of test reports, and exits with 1 if any test failed.

The folder holds bazel.json (Bazel's build events), and for each run of pytest NAME.status (its exit code) and NAME.xml.
Each sanitizer.PID is the report of a sanitizer, and counts as a failure whatever the test that caused it made of it.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "notrun":
        return "skipped"
    return "passed"


def count_run(name: str, reports: list[Path], succeeded: bool) -> Counter[str]:
    """A run that broke without blaming a case, or that had no cases, counts as one failure."""
    counts: Counter[str] = Counter()
    for report in reports:
        try:
            counts.update(outcome(case) for case in ElementTree.parse(report).iter("testcase"))
        except (OSError, ElementTree.ParseError):
            succeeded = False
    if not succeeded or not counts:
        counts["failed"] = max(counts["failed"], 1)
    if counts["failed"]:
        print(f"FAILED: {name}")
    return counts


def count_bazel(events_file: Path) -> Counter[str]:
    reports: dict[str, list[Path]] = {}
    passed: set[str] = set()
    succeeded = False
    for line in events_file.read_text().splitlines() if events_file.exists() else []:
        event = json.loads(line)
        (identity,) = event["id"].values()
        label = identity.get("label")
        if "testSize" in event.get("configured", {}):
            reports.setdefault(label, [])
        elif "testResult" in event:
            outputs = event["testResult"].get("testActionOutput", [])
            paths = [Path(unquote(urlparse(file["uri"]).path)) for file in outputs if file["name"] == "test.xml"]
            reports.setdefault(label, []).extend(paths)
        elif event.get("testSummary", {}).get("overallStatus") == "PASSED":
            passed.add(label)
        elif "finished" in event:
            succeeded = event["finished"]["exitCode"]["name"] == "SUCCESS"

    counts: Counter[str] = Counter()
    for label, paths in reports.items():
        counts += count_run(label, paths, label in passed)
    if not succeeded and not counts["failed"]:
        counts += count_run("the build", [], succeeded)
    return counts


def main() -> int:
    folder = Path(sys.argv[1])
    counts = count_bazel(folder / "bazel.json")
    for status in sorted(folder.glob("*.status")):
        counts += count_run(status.stem, [status.with_suffix(".xml")], int(status.read_text()) == 0)
    for report in sorted(folder.glob("sanitizer.*")):
        print(report.read_text(errors="replace"))
        counts += count_run(report.name, [], succeeded=False)
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
