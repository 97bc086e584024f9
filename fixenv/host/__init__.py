"""What differs with the operating system that fixenv itself runs on."""
