from chesslm import stages


def run_node(node):
    """In this process, without the launcher."""
    stages.execute(stages.table()[node.command], node.settings)
