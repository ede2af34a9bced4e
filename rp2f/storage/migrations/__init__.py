"""Convert the files of earlier releases. No other package knows about old formats."""
