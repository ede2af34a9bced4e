"""Users' images before they are decoded: folders, CSV files and labels. Then decoding itself."""
