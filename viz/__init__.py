"""Pictures and summaries of symbols, executors and memory plans."""

from minigraph.viz.documents import Html, Svg
from minigraph.viz.executor import plot_executor
from minigraph.viz.explorer import explore
from minigraph.viz.memory import plot_memory
from minigraph.viz.network import plot_network
from minigraph.viz.summary import print_summary

__all__ = [
    "Html",
    "Svg",
    "explore",
    "plot_executor",
    "plot_memory",
    "plot_network",
    "print_summary",
]
