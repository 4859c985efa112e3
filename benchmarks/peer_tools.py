"""Other libraries' models, set up as their tutorials do. `peers.py` runs and times this.

python benchmarks/peer_tools.py train PEER TABLE MODEL
python benchmarks/peer_tools.py predict PEER MODEL FILE...
python benchmarks/peer_tools.py segment VOLUME
"""

import sys
import time
from pathlib import Path

import torch
from measuring import read_rows

CLASSES = ["glioma", "meningioma", "notumor", "pituitary"]
TRAINING_TIMEOUT_SECONDS = 3600
WORKER_COUNT = 2
RESNET = "resnet18.a1_in1k"
WINDOW_SHAPE = (240, 240, 160)

# MONAI 1.6 decorates networks that are not used here with this, which PyTorch has removed.
if not hasattr(torch.jit, "interface"):
    torch.jit.interface = lambda decorated: decorated


class Fastai:
    """The quick start: `Resize`, `vision_learner` and `fine_tune(1)`."""

    def __init__(self, encoder, size):
        self.encoder, self.size = encoder, size

    def train(self, files, labels, model_path):
        import fastai.vision.all as vision
        import pandas

        table = pandas.DataFrame({"file": files, "label": labels})
        loaders = vision.ImageDataLoaders.from_df(
            table, "/", valid_pct=0.1, seed=0, item_tfms=vision.Resize(self.size)
        )
        trainer = vision.vision_learner(loaders, self.encoder, metrics=vision.accuracy)
        trainer.fine_tune(1)
        trainer.export(model_path)

    def predict(self, model_path, files):
        import fastai.vision.all as vision

        trainer = vision.load_learner(model_path)
        with trainer.no_bar():
            if len(files) == 1:
                return [trainer.predict(files[0])[0]]
            scores, _ = trainer.get_preds(dl=trainer.dls.test_dl(files, num_workers=WORKER_COUNT))
        return [CLASSES[index] for index in scores.argmax(1)]


class PlainLoop(torch.utils.data.Dataset):
    """A PyTorch loop over files, with the network and transforms of a subclass."""

    def __len__(self):
        return len(self.files)

    def create_loader(self, files, labels, training):
        self.files, self.labels, self.transform = files, labels, self.create_transform(training)
        return torch.utils.data.DataLoader(
            self, self.batch_size, training, num_workers=WORKER_COUNT
        )

    def __getitem__(self, index):
        return self.transform(self.files[index]), CLASSES.index(self.labels[index])

    def train(self, files, labels, model_path):
        deadline, network = (
            time.monotonic() + TRAINING_TIMEOUT_SECONDS,
            self.create_network(pretrained=True),
        )
        optimizer = torch.optim.Adam(network.parameters(), self.rate)
        loader = self.create_loader(files, labels, training=True)
        for images, targets in (batch for _ in range(self.epochs) for batch in loader):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(images), targets).backward()
            optimizer.step()
            if time.monotonic() > deadline:
                break
        torch.save(network.state_dict(), model_path)

    @torch.inference_mode()
    def predict(self, model_path, files):
        network = self.create_network(pretrained=False).eval()
        network.load_state_dict(torch.load(model_path))
        loader = self.create_loader(files, CLASSES[:1] * len(files), training=False)
        return [CLASSES[index] for images, _ in loader for index in network(images).argmax(1)]


class Timm(PlainLoop):
    """timm's own transforms. Its guide names no length or rate, so these are common ones."""

    batch_size, rate, epochs = 32, 1e-3, 2

    def create_network(self, pretrained):
        import timm

        return timm.create_model(RESNET, pretrained, num_classes=len(CLASSES))

    def create_transform(self, training):
        from timm.data import create_transform
        from torchvision.datasets.folder import pil_loader
        from torchvision.transforms import Compose

        return Compose([pil_loader, create_transform(224, is_training=training)])


class Monai(PlainLoop):
    """The MedNIST tutorial: DenseNet-121 from scratch, on 64-pixel images."""

    batch_size, rate, epochs = 300, 1e-5, 4

    def create_network(self, pretrained):
        from monai.networks.nets import DenseNet121

        return DenseNet121(spatial_dims=2, in_channels=1, out_channels=len(CLASSES))

    def create_transform(self, training):
        from monai import transforms as t

        load = t.LoadImage("PILReader", image_only=True, converter=lambda i: i.convert("L"))
        steps = [load, t.EnsureChannelFirst(), t.Resize((64, 64)), t.ScaleIntensity()]
        if training:
            steps += [t.RandRotate(torch.pi / 12, prob=0.5), t.RandFlip(0.5, 0), t.RandZoom(0.5)]
        return t.Compose(steps)


PEERS = {
    "fastai": Fastai(RESNET, 224),
    "fastai-matched": Fastai("mobilenetv2_100.ra_in1k", 160),
    "timm": Timm(),
    "monai": Monai(),
}


def train_peer(peer, table_path, model_path):
    torch.manual_seed(0)
    rows = read_rows(table_path)
    files, labels = ([row[key] for row in rows] for key in ("path", "label"))
    PEERS[peer].train(files, labels, Path(model_path).resolve())


def print_predictions(peer, model_path, *files):
    print("\n".join(PEERS[peer].predict(model_path, list(files))))


@torch.inference_mode()
def segment_volume(path):
    """Run the network and window of MONAI's BraTS tutorial, with one channel and random weights.

    Prints the seconds from reading the file to the mask, without imports and network creation.
    """
    from monai import transforms
    from monai.inferers import sliding_window_inference
    from monai.networks.nets import SegResNet

    network = SegResNet(
        blocks_down=(1, 2, 2, 4),
        blocks_up=(1, 1, 1),
        init_filters=16,
        in_channels=1,
        out_channels=3,
    ).eval()
    load_volume = transforms.Compose(
        [
            transforms.LoadImage(ensure_channel_first=True),
            transforms.Orientation("RAS"),
            transforms.NormalizeIntensity(nonzero=True),
        ]
    )
    started = time.perf_counter()
    volume = load_volume(path)
    mask = sliding_window_inference(volume[None], WINDOW_SHAPE, 1, network, overlap=0.5) > 0
    assert mask.shape[2:] == volume.shape[1:]
    print(time.perf_counter() - started)


if __name__ == "__main__":
    commands = {"train": train_peer, "predict": print_predictions, "segment": segment_volume}
    commands[sys.argv[1]](*sys.argv[2:])
