"""From an encoder's features to class scores. A read-out never changes what a method learns."""
