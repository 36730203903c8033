from linesim.kernels.jit import inline, kernel


@inline
def increment(value):
    return value + 1


@kernel
def double_next(value):
    return 2 * increment(value)


@kernel
def negate_double_next(value):
    return -double_next(value)


def test_a_function_that_a_kernel_has_linked_can_be_called_from_python():
    assert negate_double_next(3) == -8
    assert not double_next.signatures, "only a call from Python generates machine code"
    assert (double_next(3), increment(3)) == (8, 4)
