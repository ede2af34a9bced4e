"""The images of known classes that an update trains on."""

from dataclasses import dataclass, replace

import torch

from rp2f.index.at_hand import Selection, teaching_classes
from rp2f.index.classes import ClassRegistry
from rp2f.index.image_index import Use, positions
from rp2f.index.image_set import ImageSet
from rp2f.index.new_images import NewImages
from rp2f.index.reader import ImageReader


@dataclass(frozen=True)
class Review:
    """Images that are in the class statistics already, and that join the lesson of a `task`.

    If the model has no such task, they form a lesson of their own after its last one.

    Args:
        images: All of them. Their features are measured again once the encoder has trained.
        trainable: Those that are not held out, under only the classes that have any.
        repeated: How many of the teaching classes among those have trained the encoder before.
    """

    task: int
    images: ImageSet
    trainable: ImageSet
    repeated: int

    @classmethod
    def of(
        cls,
        selection: Selection,
        new: NewImages,
        before: ClassRegistry,
        after: ClassRegistry,
        task: int,
        reader: ImageReader,
    ) -> "Review":
        """Read the selected images whose classes belong to the tasks before `task`."""
        known = selection.rows.labels < sum(map(len, after.tasks[:task]))
        rows, trainable = selection.rows.take(known), selection.trainable[known]
        at_hand = ImageSet.joined([new.images, new.offered_again.read(rows.keys, reader)])
        places = positions(rows.keys, at_hand.keys)
        found = places >= 0  # another decoder may give a known file other pixels
        images = at_hand.take(places[found])
        images = replace(images, labels=rows.labels[found], classes=after.classes)
        taught = images.take(trainable[found])
        counts = {name: count for name, count in taught.counts().items() if count}
        labels = torch.unique(before.index.labels[before.index.uses == Use.IN_WEIGHTS]).tolist()
        repeated = teaching_classes([counts.get(before.classes[label], 0) for label in labels])
        return cls(task, images, taught.select([*counts]), repeated)
