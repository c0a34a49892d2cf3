# Tests compile and run the manuals' samples.
exports_files(glob(["*.md"]))
