"""The ``gpusep`` program. A command's module is imported only when it is the one that runs."""

import argparse
import gc
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path
from types import ModuleType

from gpusep import __version__
from gpusep.errors import InputError, one_line

RUN_EXAMPLES = """\
examples:
  gpusep run -m scene.rt60=0.05,0.1,0.15 speech.path=my_speech out=runs/rt
  gpusep run -m method=auxiva,ilrma,my_file.py:my_function scene.layouts=50
  gpusep run experiment=window

keys: experiment, scene, scene.*, speech, speech.*, method, method.*, metrics, metric.*,
reference, mixtures, seed, device, batch_size, shard_size, examples, keep_audio, verify, retry,
training, out, hydra/launcher, hydra/sweeper. --cfg job prints every option of a scene and method."""

HYDRA_INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def _count(word: str) -> int | str:
    try:
        return word if word == "auto" else int(word)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a whole number or auto, got {word!r}") from None


def parser() -> argparse.ArgumentParser:
    program = argparse.ArgumentParser(
        prog="gpusep", description="Which speech separator is better, and is the difference real?"
    )
    program.add_argument("--version", action="version", version=f"gpusep {__version__}")
    commands = program.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        style = argparse.RawDescriptionHelpFormatter
        return commands.add_parser(
            name, help=summary, description=summary, epilog=epilog, formatter_class=style
        )

    run = command("run", "simulate, separate and score a sweep", RUN_EXAMPLES)
    export = command("export", "write a scene's mixtures and sources into out=DIR, as mix/, s1/, ...")
    for hydra_command in (run, export):
        hydra_command.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
        hydra_command.add_argument("-m", "--multirun", action="store_true", help="sweep over comma lists")
        hydra_command.add_argument("-cd", "--config-dir", type=Path, help="a folder of your own configs")
    run.add_argument(
        "-c", "--cfg", choices=["job", "hydra", "all"], help="print each cell's options, or Hydra's, and stop"
    )
    run.add_argument("-i", "--info", nargs="?", const="all", choices=HYDRA_INFO, help="Hydra's own report")

    report = command("report", "write FOLDER/report.html, with its tables and figures")
    report.add_argument("folder", type=Path)
    report.add_argument("--metric", help="the score that the findings lead with (sdr)")
    report.add_argument("--against", metavar="METHOD", help="test this method against each other one")

    listen = command("listen", "write a blind listening test into FOLDER/listen/")
    listen.add_argument("folder", type=Path)

    separate = command("separate", "write one file for each talker of multichannel recordings")
    separate.add_argument("files", type=Path, nargs="+", metavar="FILE")
    separate.add_argument("--out", type=Path, required=True, metavar="DIR")
    separate.add_argument("--method", default="auto", metavar="NAME")
    separate.add_argument(
        "--sources", type=_count, default="auto", metavar="N", help="talkers, or auto to count them (auto)"
    )
    separate.add_argument(
        "--set", action="append", default=[], metavar="OPTION=VALUE", help="an option of the method"
    )
    separate.add_argument(
        "--microphones", action="store_true", help="the files are the microphones of one recording, in order"
    )
    separate.add_argument("--device", default="auto")
    separate.add_argument("--overwrite", action="store_true", help="replace files that exist")

    score = command("score", "score estimate files, against reference files or by a predicted MOS")
    score.add_argument("--reference", type=Path, nargs="+", metavar="FILE")
    score.add_argument("--estimate", type=Path, nargs="+", required=True, metavar="FILE")
    score.add_argument("--mixture", type=Path, metavar="FILE", help="the recording, which the gains need")
    score.add_argument(
        "--transcripts",
        nargs="+",
        metavar="TEXT",
        help="each reference's words, or a file of them (the .txt beside it)",
    )
    score.add_argument("--align", action="store_true", help="take out each estimate's delay first")
    score.add_argument(
        "--metrics", nargs="+", metavar="NAME", help="(sdr sir sar, or with no reference dnsmos)"
    )
    score.add_argument(
        "--set", action="append", default=[], metavar="OPTION=VALUE", help="an option of the metrics"
    )
    score.add_argument("--device", default="auto")
    score.add_argument("--csv", action="store_true", help="print CSV in place of a table")
    return program


def run_command(argv: Sequence[str], load: Callable[[str], ModuleType] = import_module) -> int:
    """The exit status: 0, 1 if some of the work failed, 2 for bad input, 130 after Ctrl-C."""
    program = parser()
    arguments, rest = program.parse_known_args(argv)
    arguments.argv = list(argv)
    if "overrides" in arguments and not any(word.startswith("-") for word in rest):
        arguments.overrides += rest  # Hydra allows -m among the overrides
    elif rest:
        program.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        return load(f"gpusep.cli.{arguments.command}").main(arguments)
    except KeyboardInterrupt:
        print("gpusep: interrupted; finished work is kept", file=sys.stderr)
        return 130
    except Exception as error:
        if os.environ.get("GPUSEP_TRACEBACK"):
            raise
        print(f"gpusep: {one_line(error)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1


def _load_for_good(name: str) -> ModuleType:
    """Only in a process of our own, which may be tuned."""
    gc.disable()  # looking for garbage among torch's objects takes a fifth of the time to start and exit
    module = import_module(name)
    gc.freeze()
    gc.enable()
    if "torch" in sys.modules:
        import_module("gpusep.runtime.memory").take_over_process()
    return module


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows has no Δ
    sys.exit(run_command(sys.argv[1:], _load_for_good))
