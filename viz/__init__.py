"""Pictures and summaries of symbols, executors and memory plans."""

from minigraph.viz.executor import plot_executor
from minigraph.viz.memory import Svg, plot_memory
from minigraph.viz.network import plot_network
from minigraph.viz.summary import print_summary

__all__ = ["Svg", "plot_executor", "plot_memory", "plot_network", "print_summary"]
