# Show where each node of a study stands.
input: ???  # a study's folder, or any one command's
