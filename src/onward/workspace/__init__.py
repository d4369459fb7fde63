"""An agent's workspace: the files that it boots from, and the notes that it keeps."""
