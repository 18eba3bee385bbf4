"""``gpusep report``."""

from argparse import Namespace

from gpusep.analysis.report.page import write_report
from gpusep.analysis.stats.means import printed_means
from gpusep.store.folder import ResultFolder
from gpusep.store.table import gather, refresh_results


def main(arguments: Namespace) -> int:
    folder = ResultFolder(arguments.folder)
    gathered = gather(folder)
    refresh_results(folder, gathered)
    report = write_report(folder, gathered, arguments.metric, arguments.against)
    print(printed_means(report.design), end="\n\n")
    if report.opinions is not None:
        print(report.opinions.to_string(index=False, float_format="{:.3g}".format), end="\n\n")
    for sentence in [*report.findings, *report.cautions]:
        print(f"- {sentence}")
    print(f"\nWrote {report.path}, with paper_table.tex, the other tables and figures/ beside it.")
    if kept := report.set_aside:
        print(
            f"{len(kept)} file(s) in its way were not as a report left them, and are now in {kept[0].parent}."
        )
    return 0
