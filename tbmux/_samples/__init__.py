"""The table of samples, which the Ranks tab shows and `tbmux export FILE.html` writes.

A *sample* is what a person would call one utterance or one picture. Its *fields* are the tags that
belong to it: what the model made, the reference, a transcript, a score.

| Module | Job |
|---|---|
| `words`, `guess` | Tell from the tags, or by the user's pattern, which sample each belongs to. |
| `source` | Find a run's clips, images, texts and numbers at a step. |
| `samples` | Gather some runs' tags into samples, and find what each has in a column. |
| `table` | Choose the columns, by step, run or rank, and read the rows that are shown. |
| `figures`, `spectrogram` | Describe a clip or an image, and draw a clip. |
| `render` | Fill the `templates`. `static` has the style, and the script that plays the clips. |
"""
