"""An epoch beside a plain PyTorch `ImageFolder` loop, on a GPU if there is one.

    python benchmarks/epoch.py CLASS_DIRECTORIES [RECIPE]

Both start from random weights, and the second epoch is timed, after decoding and warming up.
"""

import sys
import tempfile
import time

import timm
import torch
from measuring import read_rows
from torchvision import datasets, transforms

import tumorscope
from tumorscope.recipes.loading import load_recipe
from tumorscope.utils.concurrency import count_usable_cores


def measure_plain_loop(directory, recipe):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    augment = recipe.augment
    steps = [
        transforms.Resize((recipe.preprocess.size,) * 2),
        transforms.RandomAffine(augment.rotation, None, (1 - augment.zoom, 1 + augment.zoom)),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
    ]
    images = datasets.ImageFolder(directory, transforms.Compose(steps))
    loader = torch.utils.data.DataLoader(
        images, recipe.training.batch_size, True, num_workers=min(4, count_usable_cores())
    )
    network = timm.create_model(recipe.network.encoder, num_classes=len(images.classes))
    optimizer = torch.optim.SGD(network.to(device).parameters(), recipe.training.rate, 0.9)
    for _ in range(2):
        started = time.perf_counter()
        for batch, labels in loader:
            loss = torch.nn.functional.cross_entropy(network(batch.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()  # Waits for the device.
    return len(images) / (time.perf_counter() - started)


def measure_tumorscope(directory, recipe):
    with tempfile.TemporaryDirectory() as out:
        run = tumorscope.train(directory, out=out, recipe=recipe, split="random")
        first, second = read_rows(run.folder / "history.csv")
    return int(second["samples"]) / (float(second["seconds"]) - float(first["seconds"]))


if __name__ == "__main__":
    name = sys.argv[2] if sys.argv[2:] else "resnet50"
    chosen = load_recipe(name, {"network.pretrained": False, "training.epochs": 2})
    plain_rate = measure_plain_loop(sys.argv[1], chosen)
    own_rate = measure_tumorscope(sys.argv[1], chosen)
    print(f"Images/s: plain {plain_rate:.1f}, ours {own_rate:.1f}, {own_rate / plain_rate:.1f}x")
