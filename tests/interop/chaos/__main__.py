import argparse
import math
import os
import random
import shutil
import signal
import sys
import tempfile
import traceback
from pathlib import Path

from chaos.network import Network
from chaos.plan import LAYOUTS
from chaos.report import figures, log_to, merge_logs
from chaos.trial import Trial

# A cluster's history stays in memory and its records on disk, so a long run is a series of clusters.
LONGEST_TRIAL_MINUTES = 7.5
MAX_RATE = 5000


def arguments():
    parser = argparse.ArgumentParser(
        prog="scripts/chaos",
        description="Runs clusters under faults, and checks what their clients saw.",
        epilog="It tests a debug build, or the millrace in the folder $MILLRACE_BIN_DIR.",
    )
    parser.add_argument("--minutes", type=float, default=1, help="time under faults (default: 1)")
    parser.add_argument("--seed", type=int, default=random.randrange(2**32), help="repeats a run's faults")
    parser.add_argument("--rate", type=int, default=400, help="records per second, at most (default: 400)")
    parser.add_argument("--cluster", type=int, help="runs only this cluster of the series, counted from 1")
    parser.add_argument("--keep", action="store_true", help="keeps data and logs even if the run passes")
    options = parser.parse_args()
    if not 0 < options.minutes < math.inf:
        parser.error("--minutes must be a positive number")
    if not 20 <= options.rate <= MAX_RATE:
        parser.error(f"--rate must be from 20 to {MAX_RATE}")
    options.clusters = max(2, math.ceil(options.minutes / LONGEST_TRIAL_MINUTES))
    if options.cluster is not None and not 1 <= options.cluster <= options.clusters:
        parser.error(f"--cluster must be from 1 to {options.clusters} in a run of this length")
    return options


def passes(number, options, network):
    # Any two in a row have both kinds of controller, and the seed picks the first.
    layout = LAYOUTS[(options.seed + number) % len(LAYOUTS)]
    folder = Path(tempfile.mkdtemp(prefix="millrace-chaos-"))
    print(f"cluster {number} of {options.clusters}: {layout}, in {folder}")
    timeline = folder / "timeline.log"
    log_to(timeline)
    trial = Trial(layout, network, folder, f"{options.seed} {number}", options.rate, number)
    try:
        trial.run(60 * options.minutes / options.clusters)
    except (Exception, KeyboardInterrupt):
        traceback.print_exc()
        print(f"FAILED. The faults and all logs are in {timeline}")
        again = f"--minutes {options.minutes:g} --seed {options.seed} --cluster {number}"
        print(f"For the same faults again: scripts/chaos {again}")
        return False
    finally:
        trial.cluster.destroy()
        merge_logs(timeline, trial.cluster)
    print(*(f"  {line}" for line in figures(trial)), sep="\n")
    if not options.keep:
        shutil.rmtree(folder)
    return True


def main():
    options = arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(line_buffering=True)
    print(f"seed {options.seed}")
    network = Network({node for layout in LAYOUTS for node in layout.nodes})
    numbers = [options.cluster] if options.cluster else range(1, options.clusters + 1)
    has_passed = all(passes(number, options, network) for number in numbers)
    if has_passed:
        print("passed")
    # Clients that are deadlocked, or wait for a destroyed cluster, would hold up an orderly exit.
    os._exit(0 if has_passed else 1)


main()
