"""Training and prediction beside fastai, timm and MONAI, on the same files and cores.

    python benchmarks/peers.py DATA OUT [PEER...]

PEER is fastai, fastai-matched, timm, monai, or segresnet for the volume. Times are of whole
processes, from a cold cache. Finished steps are kept in OUT, so the script resumes.

All tools train on the same files. Our step count is the lowest that matches the peer's accuracy on
the validation files, which none of them trains on. The test fold only reports.
"""

import json
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean

from measuring import TUMORSCOPE, measure_call, measure_command, read_rows

import tumorscope
from tumorscope.utils.files import write_csv, write_json

FOLD = "0"
PEER_COMMAND = [sys.executable, Path(__file__).with_name("peer_tools.py")]
PEERS = ("fastai-matched", "fastai", "timm", "monai", "segresnet")
STEP_COUNTS = (25, 50, 100, 200, 300, 400, 600, 800, 1200, 1600)


@dataclass
class Benchmark:
    data_directory: Path
    output_directory: Path

    def load_or_measure(self, name, measure):
        """Return the stored result `name`, after calling `measure` if there is none yet."""
        path = self.output_directory / f"{name}.json"
        if not path.exists():
            write_json(path, measure())
        return json.loads(path.read_bytes())

    @cached_property
    def labels_by_part(self):
        """The label of each file of "training", "validation" and "test", as our runs split them."""
        self.load_or_measure_ours(STEP_COUNTS[0])
        labels = {
            row["path"]: row["label"] for row in read_rows(self.data_directory / "nickparvar.csv")
        }
        parts = {"training": {}, "validation": {}, "test": {}}
        for row in read_rows(self.get_run_directory(STEP_COUNTS[0]) / "splits.csv"):
            part = "validation" if row["validates"] else "training"
            part = "test" if row["fold"] == FOLD else part
            parts[part][self.data_directory / row["path"]] = labels[row["path"]]
        return parts

    def get_run_directory(self, step_count):
        return self.output_directory / f"ours-{step_count}"

    def compute_accuracy(self, predicted_labels, part):
        pairs = zip(predicted_labels, self.labels_by_part[part].values(), strict=True)
        return fmean(predicted == expected for predicted, expected in pairs)

    def measure_prediction(self, command):
        files = sorted((self.data_directory / "nickparvar/Testing").rglob("*.jpg"))
        one_file = min(measure_command(*command, files[0]) for _ in range(2))
        return {
            "one_file_seconds": one_file.seconds,
            "one_file_megabytes": one_file.megabytes,
            "all_files_seconds": measure_command(*command, *files).seconds,
        }

    def measure_peer(self, peer):
        model_path = self.output_directory / f"{peer}.model"
        table_path = self.output_directory / "training.csv"
        training_labels = self.labels_by_part["training"].items()
        write_csv(table_path, [{"path": path, "label": label} for path, label in training_labels])
        training = measure_command(*PEER_COMMAND, "train", peer, table_path, model_path)
        command = [*PEER_COMMAND, "predict", peer, model_path]
        result, scoring = self.measure_prediction(command), {}
        for part in ("validation", "test"):
            files = self.labels_by_part[part]
            scoring[part] = measure_command(*command, *files)
            predicted_labels = scoring[part].output.split()[-len(files) :]
            result[f"{part}_accuracy"] = self.compute_accuracy(predicted_labels, part)
        # Our `train` scores its test fold, so the peer's scoring counts too, less its second start.
        scoring_seconds = scoring["test"].seconds - result["one_file_seconds"]
        return result | {"seconds": training.seconds + scoring_seconds}

    def load_or_measure_ours(self, step_count):
        return self.load_or_measure(f"ours-{step_count}", partial(self.measure_ours, step_count))

    def measure_ours(self, step_count):
        run = tumorscope.Run(self.get_run_directory(step_count))
        shutil.rmtree(run, ignore_errors=True)
        folds_path = self.data_directory / "answers/nickparvar-groups.csv"
        with tempfile.TemporaryDirectory() as os.environ["TUMORSCOPE_CACHE"]:
            cost = measure_command(
                *(
                    *TUMORSCOPE,
                    "train",
                    self.data_directory / "nickparvar.csv",
                    "--out",
                    run.folder,
                ),
                *("--recipe", "fast", "--folds-from", folds_path, "--fold", FOLD),
                *("--set", f"training.steps={step_count}"),
            )
        del os.environ["TUMORSCOPE_CACHE"]
        return {"seconds": cost.seconds, "test_accuracy": run.metrics["accuracy"]}

    def score_our_validation(self, step_count):
        self.load_or_measure_ours(step_count)
        model = tumorscope.load(self.get_run_directory(step_count))
        findings = model.predict_many(list(self.labels_by_part["validation"]))
        return self.compute_accuracy([finding.label for finding in findings], "validation")

    def choose_step_count(self, target_accuracy):
        """Return the lowest step count at `target_accuracy` on validation data, or the highest."""
        for step_count in STEP_COUNTS:
            accuracy = self.load_or_measure(
                f"ours-{step_count}-validation", partial(self.score_our_validation, step_count)
            )
            if accuracy >= target_accuracy:
                break
        return step_count, accuracy

    def compare_classifier(self, peer):
        theirs = self.load_or_measure(peer, partial(self.measure_peer, peer))
        step_count, accuracy = self.choose_step_count(theirs["validation_accuracy"])
        ours = self.load_or_measure_ours(step_count) | {"validation_accuracy": accuracy}
        print(f"{peer}: {theirs}\n  ours, {step_count} steps: {ours}")
        difference = 100 * (ours["test_accuracy"] - theirs["test_accuracy"])
        ratio = theirs["seconds"] / ours["seconds"]
        print(f"  training {ratio:.1f}x, at {difference:+.1f} points on the test fold")
        for model in (self.get_run_directory(step_count), Path("shipped")):
            command = [*TUMORSCOPE, "predict", "--model", model]
            speed = self.load_or_measure(
                f"{model.name}-speed", partial(self.measure_prediction, command)
            )
            ratios = [theirs[key] / speed[key] for key in ("all_files_seconds", "one_file_seconds")]
            print(f"  {model.name}: 1,311 files {ratios[0]:.1f}x, one {ratios[1]:.1f}x; {speed}")

    def measure_volume(self):
        """Return the best of two runs on one 240 x 240 x 155 volume, for each tool."""
        path = next(self.data_directory.glob("volumes/*/*T1GD.nii.gz"))
        theirs = min(measure_command(*PEER_COMMAND, "segment", path) for _ in range(2))
        ours = min(measure_command(*TUMORSCOPE, "predict", path) for _ in range(2))
        predict_volume = partial(tumorscope.load().predict, path)
        return {
            "process_seconds": [theirs.seconds, ours.seconds],
            "file_to_mask_seconds": [
                float(theirs.output.split()[-1]),
                min(measure_call(predict_volume)[0] for _ in range(2)),
            ],
            "megabytes": [theirs.megabytes, ours.megabytes],
        }

    def compare_volume(self):
        for name, (theirs, ours) in self.load_or_measure("segresnet", self.measure_volume).items():
            print(f"segresnet, {name}: {theirs:.1f}, ours {ours:.1f}; {theirs / ours:.1f}x")


def main(data_directory, output_directory, *peers):
    if unknown := set(peers) - set(PEERS):
        sys.exit(f"The peers are {', '.join(PEERS)}, not {', '.join(unknown)}.")
    sys.stdout.reconfigure(line_buffering=True)
    benchmark = Benchmark(Path(data_directory).resolve(), Path(output_directory))
    for peer in peers or PEERS:
        if peer == "segresnet":
            benchmark.compare_volume()
        else:
            benchmark.compare_classifier(peer)


if __name__ == "__main__":
    main(*sys.argv[1:])
