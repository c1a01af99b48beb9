"""Summarise LeNet, and write its plots and its explorer into the current folder."""

import shutil

import minigraph as mx

net = mx.sym.Variable("data")
for layer, filters in enumerate([6, 16], start=1):
    net = mx.sym.Convolution(net, kernel=(5, 5), num_filter=filters, name=f"conv{layer}")
    net = mx.sym.Activation(net, act_type="relu", name=f"relu{layer}")
    net = mx.sym.Pooling(net, kernel=(2, 2), stride=(2, 2), name=f"pool{layer}")
net = mx.sym.relu(mx.sym.FullyConnected(net, num_hidden=120, name="fc1"), name="relu3")
net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=10, name="fc2"), name="softmax")

shape = {"data": (64, 1, 28, 28)}
mx.viz.print_summary(net, shape)

weights = [name for name in net.list_arguments() if name.endswith(("weight", "bias"))]
executor = net.simple_bind(mx.cpu(), grad_req=dict.fromkeys(weights, "write"), **shape)
mx.viz.plot_memory(executor).save("memory.svg")
graphs = {
    "network": mx.viz.plot_network(net, shape=shape),
    "executor": mx.viz.plot_executor(executor),
}
for name, graph in graphs.items():
    if shutil.which("dot"):
        graph.render(name, format="svg", cleanup=True)
    else:  # without Graphviz's programs, keep the source
        graph.save(f"{name}.dot")
if shutil.which("dot"):
    mx.viz.explore(executor, title="LeNet").save("explorer.html")
