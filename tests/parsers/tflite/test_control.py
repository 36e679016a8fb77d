"""Tests subgraphs and resource variables."""

import numpy as np
import pytest

from nncli.runtime.network import InputError, ModelError
from support.tflite_models import (
    Graph,
    Op,
    check,
    fed,
    floats,
    handle,
    load,
    options,
    result,
    run,
    save,
)

WHILE = options("While", cond_subgraph_index=1, body_subgraph_index=2)
VARIABLE = options("VarHandle", container="", shared_name="total")


def branch(name):
    return Graph(Op(name, [fed(floats(3)), fed(floats(3))], result(shape=(3,))))


def test_if_follows_its_condition():
    settings = options("If", then_subgraph_index=1, else_subgraph_index=2)
    main = Graph(Op("IF", [fed([True]), fed(floats(3)), floats(3)], result(shape=(3,)), settings))
    feeds = [main.feeds | {"t0": np.array([flag])} for flag in (True, False)]
    check(main, branch("ADD"), branch("MUL"), feeds=feeds)


def below_limit(*others):
    counter, limit = fed(0), fed(0)
    return Graph(Op("LESS", [counter, limit], result(bool)), inputs=[counter, limit, *others])


@pytest.mark.parametrize("iterations", [0, 1, 3])
def test_while_with_a_growing_tensor(iterations):
    counter, limit, rows = fed(0), fed(0), fed(floats(1, 2))
    count = Op("ADD", [counter, 1], result(np.int32))
    grow = Op("CONCATENATION", [rows, rows], settings=options("Concatenation"))
    body = Graph(
        count, grow, inputs=[counter, limit, rows], outputs=[*count.outputs, limit, *grow.outputs]
    )
    outputs = [result(np.int32), result(np.int32), result()]
    main = Graph(Op("WHILE", [0, fed(iterations), fed([[1.0, 2.0]])], outputs, WHILE))
    got = run(main, below_limit(fed(floats(1, 2))), body)
    assert [one.tolist() for one in got] == [iterations, iterations, [[1, 2]] * 2**iterations]


def accumulate(variable, amount):
    before, after = result(shape=(3,)), result(shape=(3,))
    return [
        Op("READ_VARIABLE", [variable], before),
        Op("ADD", [before, amount], after),
        Op("ASSIGN_VARIABLE", [variable, after], []),
    ]


def initializer():
    variable = handle()
    assign = Op("ASSIGN_VARIABLE", [variable, [10.0, 20.0, 30.0]], [])
    return Graph(Op("VAR_HANDLE", [], variable, VARIABLE), assign)


def start(variable, subgraph):
    once = Op("CALL_ONCE", [], [], options("CallOnce", init_subgraph_index=subgraph))
    return [once, Op("VAR_HANDLE", [], variable, VARIABLE)]


@pytest.mark.parametrize("optimize", [False, True])
def test_a_variable_lasts_between_runs_until_a_reset(optimize):
    variable = handle()
    read = Op("READ_VARIABLE", [variable], result(shape=(3,)))
    main = Graph(*start(variable, 1), *accumulate(variable, fed([1.0, 2.0, 3.0])), read)
    network = load(save(main, initializer()), optimize)

    def total():
        return next(iter(network.run(main.feeds).values())).tolist()

    assert [total(), total()] == [[11, 22, 33], [12, 24, 36]]
    network.reset()
    assert total() == [11, 22, 33]


def test_a_variable_is_handed_into_a_loop():
    counter, limit, inner = fed(0), fed(0), handle()
    count = Op("ADD", [counter, 1], result(np.int32))
    body = Graph(
        count,
        *accumulate(inner, [1.0, 1.0, 1.0]),
        inputs=[counter, limit, inner],
        outputs=[*count.outputs, limit, inner],
    )
    variable, handed_back = handle(), handle()
    loop = Op(
        "WHILE", [0, fed(4), variable], [result(np.int32), result(np.int32), handed_back], WHILE
    )
    main = Graph(*start(variable, 3), loop, Op("READ_VARIABLE", [handed_back], result(shape=(3,))))
    assert run(main, below_limit(handle()), body, initializer())[0].tolist() == [14, 24, 34]


def test_reading_an_unset_variable_names_it():
    variable = handle()
    main = Graph(Op("VAR_HANDLE", [], variable, VARIABLE), Op("READ_VARIABLE", [variable]))
    with pytest.raises(InputError, match="'total' has no value"):
        run(main)


def composite(subgraph):
    settings = options("StableHLOComposite", name="any", decomposition_subgraph_index=subgraph)
    return Graph(Op("STABLEHLO_COMPOSITE", [fed([1.0, 2.0]), [3.0, 4.0]], settings=settings))


def test_a_composite_runs_its_decomposition():
    assert run(composite(1), branch("MUL"))[0].tolist() == [3, 8]


@pytest.mark.parametrize(("subgraph", "cause"), [(0, "calls itself"), (5, "subgraph 5")])
def test_a_wrong_subgraph_is_refused(subgraph, cause):
    with pytest.raises(ModelError, match=cause):
        run(composite(subgraph))
