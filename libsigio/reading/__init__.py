"""From files of frames to labels: which file, which key, which unit and which kind of energy."""
