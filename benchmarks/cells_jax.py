"""Any cell as a jitted `jax.lax.scan`, for cells.py. JAX gets the traced forward step and differentiates it."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

from lstmlab.nn.compiler.trace import Signature, trace

OPERATIONS = {
    **{name: getattr(jnp, name) for name in ["add", "tanh", "exp", "log", "log1p", "sqrt", "abs", "where"]},
    **{"sub": jnp.subtract, "mul": jnp.multiply, "div": jnp.divide, "sigmoid": jax.nn.sigmoid},
    **{"lt": jnp.less, "le": jnp.less_equal, "eq": jnp.equal, "ne": jnp.not_equal},
    **{"sum": lambda a: a.sum(-1, keepdims=True), "broadcast": lambda a: a, "cat": lambda *a: jnp.concatenate(a, -1)},
}


def scan_layer(program, weights, inputs):
    """As one would write it by hand: the gates share one matrix product, and the inputs' share is done beforehand."""
    from_inputs, recurrent = {}, {}
    for product in program.products:
        matrix, row = jnp.concatenate([weights[node.label[0].label] for node in product.maps], axis=1), 0
        from_inputs[product], recurrent[product] = jnp.zeros((len(inputs["x"]), 1, 1)), []
        for node, _ in product.operands:
            size = node.width
            if node.op == "input":
                from_inputs[product] += inputs[node.label] @ matrix[row : row + size]
            else:
                recurrent[product].append((node, matrix[row : row + size]))
            row += size

    def step(states, now):
        values = {node: weights[node.label] for node in program.vectors} | dict(
            zip(program.states, states, strict=True)
        )
        values |= {node: now[0][node.label] for node in program.inputs}

        def value(node):
            if node not in values and node.op == "map":
                index, product = next((i, p) for i, p in enumerate(program.products) if node in p.maps)
                total = now[1][index] + sum(value(operand) @ matrix for operand, matrix in recurrent[product])
                values.update(zip(product.maps, jnp.split(total, len(product.maps), axis=1), strict=True))
            elif node not in values:
                values[node] = node.label if node.op == "constant" else OPERATIONS[node.op](*map(value, node.args))
            return values[node]

        return [value(node) for node in program.new_states], [value(node) for node in program.outputs]

    zeros = [jnp.zeros((inputs["x"].shape[1], node.width)) for node in program.states]
    return jax.lax.scan(step, zeros, (inputs, list(from_inputs.values())))[1]


def jax_training(network, x):
    """A function that runs the network's forward and backward pass in JAX, once checked to give the same output."""
    cell, programs = network.cell, []
    for layer in network.layers:
        step = layer.make_step((cell.states[0], cell.below) if cell.below else cell.states[:1])
        signature = Signature(layer.input_widths, list(layer.shapes.states.values()), layer.shapes.weights)
        programs.append(trace(step, signature).program)

    def forward(layers, x):
        inputs = {"x": x}
        for program, weights in zip(programs, layers, strict=True):
            inputs = dict(zip(["x", "below"], scan_layer(program, weights, inputs), strict=False))
        return inputs["x"]

    @jax.jit
    def train(layers, x, gradient):
        output, backward = jax.vjp(lambda layers: forward(layers, x), layers)
        return output, backward(gradient)

    with torch.no_grad():
        layers = [{name: jnp.array(w.numpy()) for name, w in layer.weights().items()} for layer in network.layers]
        expected = network(x)[0].numpy()
    arguments = layers, jnp.array(x.numpy()), jnp.array(torch.randn(expected.shape).numpy())
    np.testing.assert_allclose(train(*arguments)[0][:10], expected[:10], atol=1e-3 * np.abs(expected[:10]).max())
    return lambda: jax.block_until_ready(train(*arguments))
