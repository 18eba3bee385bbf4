"""``gpusep listen``."""

from argparse import Namespace

from gpusep.analysis.listening.stimuli import KEY_FILE, write_listening_test
from gpusep.store.folder import ResultFolder
from gpusep.store.table import gather


def main(arguments: Namespace) -> int:
    folder = ResultFolder(arguments.folder)
    page, count = write_listening_test(folder, gather(folder).examples)
    print(f"Wrote {page}, with {count} clips. Give listeners that folder, and keep {KEY_FILE} from them.")
    print(f"Put the ratings that they save into {folder.path}, then run gpusep report on it.")
    return 0
