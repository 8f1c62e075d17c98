"""Public functions on memrefs: launches, views, allocations, and the loops around them."""

import numpy as np
import pytest
from support.checks import INDICES, assert_same, normal, numbers, on_both_apis, whole
from support.descriptions import description_of

import mlir_spirv_ext
from mlir_spirv_ext import CompileError
from mlir_spirv_runtime import ArgumentValueError, KernelAssertionError

ROW = "memref<?xi32>"


def host(arguments, body, results="", beside=""):
    return f"""module attributes {{gpu.container_module}} {{
      {beside}
      func.func @f({arguments}) -> ({results}) {{
        {INDICES}
        {body}
        {"" if results else "return"}
      }}
    }}"""


def launch(blocks, threads, body, memory=""):
    """`%b` and `%t` number the workgroups and the threads along x."""
    return f"""gpu.launch blocks(%b, %by, %bz) in (%gx = {blocks}, %gy = %c1, %gz = %c1)
        threads(%t, %ty, %tz) in (%sx = {threads}, %sy = %c1, %sz = %c1) {memory} {{
      {body}
      gpu.terminator
    }}"""


ADD = host(
    f"%a: {ROW}, %b: {ROW}, %c: {ROW}",
    f"linalg.add ins(%a, %b : {ROW}, {ROW}) outs(%c : {ROW})",
)
DOUBLE = f"""gpu.module @unit {{ gpu.func @double(%x: {ROW}) kernel $attributes {{
  %i = gpu.global_id x
  %v = memref.load %x[%i] : {ROW}
  %w = arith.addi %v, %v : i32
  memref.store %w, %x[%i] : {ROW}
  gpu.return
}} }}"""
PAIRS = "attributes {known_block_size = array<i32: 2, 1, 1>}"


@on_both_apis
def test_it_changes_host_arrays_and_device_arrays_in_place(build, run_on, target):
    f, x = build(ADD, target)["f"], numbers(70)
    assert f.signature == f"({ROW}, {ROW}, {ROW})"
    wide = np.zeros(140, np.int32)
    assert f(x, x, wide[::2]) is None
    assert (wide[::2] == 2 * x).all()
    assert not wide[1::2].any()
    a, c = run_on(target).to_device(x), run_on(target).empty(70, np.int32)
    f.submit(a, a, c)
    f.submit(c, c, a)
    assert_same(a.numpy(), 4 * x)
    with pytest.raises(ArgumentValueError, match="is false"):
        f(x, x[:5], wide[:70])


def test_an_array_that_it_writes_is_its_own(build, vulkan):
    f, x = build(ADD)["f"], numbers(9)
    resident = vulkan.to_device(x[:8])
    for a, c in (x[:8], x[:8]), (x[:8], x[1:]), (resident, resident.reshape(8)):
        with pytest.raises(ArgumentValueError, match=r"argument 2 .* overlaps another argument"):
            f(a, numbers(8), c)
    f(x[:0], x[:0], x[:0])
    assert_same(x, numbers(9))


def test_an_array_that_it_writes_is_no_weight_and_no_result(vulkan):
    weight = 'memref.global "private" constant @w : memref<4xi32> = dense_resource<w>'
    body = """%w = memref.get_global @w : memref<4xi32>
      linalg.add ins(%w, %x : memref<4xi32>, memref<4xi32>) outs(%x : memref<4xi32>)
      return %x : memref<4xi32>"""
    program = mlir_spirv_ext.compile(host("%x: memref<4xi32>", body, "memref<4xi32>", weight))
    w, x = vulkan.to_device(numbers(4)), vulkan.to_device(numbers(4))
    f = vulkan.load(program, {"w": w})["f"]
    assert f(x).numpy().tolist() == x.numpy().tolist() == [0, 2, 4, 6]
    with pytest.raises(ArgumentValueError, match="or a weight"):
        f(w)
    with pytest.raises(ArgumentValueError, match="out shares its memory"):
        f(x, out=x)


def test_only_programs_that_need_it_have_format_3():
    def version(source):
        return description_of(mlir_spirv_ext.compile(source))["mlir_spirv_ext"]

    read = f"%v = memref.load %x[%c0] : {ROW}\nreturn %v : i32"
    assert version(ADD) == 3
    assert version(host(f"%x: {ROW}", read, "i32")) == 1
    assert version(DOUBLE.replace("$attributes", PAIRS)) == 1


@on_both_apis
def test_a_loop_swaps_two_buffers(build, target):
    """Each trip rotates one array into the other, and adds the trip's number."""
    rotate = f"""%next = arith.addi %b, %c1 : index
      %from = arith.remui %next, %n : index
      %v = memref.load %old[%from] : {ROW}
      %k = arith.index_cast %trip : index to i32
      %w = arith.addi %v, %k : i32
      memref.store %w, %new[%b] : {ROW}"""
    body = f"""%n = memref.dim %x, %c0 : {ROW}
      %r:2 = scf.for %trip = %c0 to %trips step %c1 iter_args(%old = %x, %new = %y)
          -> ({ROW}, {ROW}) {{
        {launch("%n", "%c1", rotate)}
        scf.yield %new, %old : {ROW}, {ROW}
      }}
      return %r#0 : {ROW}"""
    f = build(host(f"%x: {ROW}, %y: {ROW}, %trips: index", body, ROW), target)["f"]
    for trips in 0, 1, 4, 11:
        got, want = [numbers(7), -numbers(7)], [numbers(7), -numbers(7)]
        for trip in range(trips):
            want[1 - trip % 2] = np.roll(want[trip % 2], -1) + trip
        assert_same(f(*got, trips), want[trips % 2])
        assert_same(got, want)


def test_a_loop_hands_on_a_new_allocation(build):
    body = f"""%last = scf.for %trip = %c0 to %trips step %c1 iter_args(%old = %x) -> {ROW} {{
        %n = memref.dim %old, %c0 : {ROW}
        %size = arith.addi %n, %growth : index
        %new = memref.alloc(%size) : {ROW}
        scf.parallel (%i) = (%c0) to (%n) step (%c1) {{
          %j = affine.apply affine_map<(i)[n] -> (n - 1 - i)>(%i)[%n]
          %a = memref.load %old[%j] : {ROW}
          %b = memref.load %x[%i] : {ROW}
          %v = arith.addi %a, %b : i32
          memref.store %v, %new[%i] : {ROW}
        }}
        scf.yield %new : {ROW}
      }}
      return %last : {ROW}"""
    f = build(host(f"%x: {ROW}, %trips: index, %growth: index", body, ROW))["f"]
    x = want = numbers(70) ** 2
    for trips in range(4):
        assert_same(f(x, trips, 0), want)
        want = want[::-1] + x
    with pytest.raises(ArgumentValueError, match="of the size that it began with"):
        f(x, 1, 1)


def test_a_launch_has_its_own_grid(build, vulkan):
    where = "\n".join(f"%{a} = gpu.block_id {a}\n%n{a} = gpu.grid_dim {a}" for a in "xyz")
    body = f"""gpu.launch blocks(%i, %j, %k) in (%gi = %a, %gj = %b, %gk = %c)
        threads(%t, %u, %v) in (%st = %c1, %su = %c1, %sv = %c1) {{
      {where}
      %n = affine.apply affine_map<(x, y, z) -> (x * 100 + y * 10 + z)>(%nx, %ny, %nz)
      memref.store %n, %out[%z, %y, %x] : memref<4x4x4xindex>
      gpu.terminator
    }}"""
    f = build(host("%out: memref<4x4x4xindex>, %a: index, %b: index, %c: index", body))["f"]
    for x, y, z in (2, 3, 4), (4, 1, 2), (3, 0, 2), (1, 1, 1):
        got, want = np.zeros((2, 4, 4, 4), np.int32)
        f(got, x, y, z)
        want[:z, :y, :x] = 100 * x + 10 * y + z
        assert_same(got, want)
    with pytest.raises(ArgumentValueError, match=r":\d+:\d+: grid \(1, -1, 1\) has a negative"):
        f(got, 1, -1, 1)
    with pytest.raises(ArgumentValueError, match="past the device's limit"):
        f(got, 1, vulkan._features.max_grid[1] + 1, 1)


def test_a_grid_and_a_branch_come_from_data(build):
    body = f"""%word = memref.load %x[%c0] : {ROW}
      %n = arith.index_cast %word : i32 to index
      %is_few = arith.cmpi slt, %n, %c3 : index
      scf.if %is_few {{
        gpu.launch_func @unit::@double blocks in (%n, %c1, %c1) threads in (%c2, %c1, %c1)
            args(%x : {ROW})
      }}"""
    source = host(f"%x: {ROW}", f"scf.for %trip = %c0 to %c3 step %c1 {{ {body} }}", "", DOUBLE)
    x = np.ones(6, np.int32)
    build(source.replace("$attributes", ""))["f"](x)
    assert x.tolist() == [4, 4, 2, 2, 1, 1]


@on_both_apis
def test_tokens_allocations_and_copies_of_the_gpu_dialect(build, target):
    body = f"""%n = memref.dim %x, %c0 : {ROW}
      %half = arith.divui %n, %c2 : index
      %seven = arith.constant 7 : i32
      %any = memref.cast %x : {ROW} to memref<*xi32>
      gpu.host_register %any : memref<*xi32>
      %t0 = gpu.wait async
      %held, %t1 = gpu.alloc async [%t0] (%n) : {ROW}
      %t2 = gpu.memcpy async [%t1] %held, %x : {ROW}, {ROW}
      %t3 = gpu.launch_func async [%t2] @unit::@double blocks in (%half, %c1, %c1)
          threads in (%c2, %c1, %c1) args(%held : {ROW})
      %t4 = gpu.memset async [%t2] %x, %seven : {ROW}, i32
      %t5 = gpu.memcpy async [%t3, %t4] %y, %held : {ROW}, {ROW}
      %t6 = gpu.dealloc async [%t5] %held : {ROW}
      gpu.wait [%t6]"""
    source = host(f"%x: {ROW}, %y: {ROW}", body, beside=DOUBLE.replace("$attributes", PAIRS))
    kernels, x, y = build(source, target), numbers(6), numbers(6)
    kernels["f"](x, y)
    assert (x.tolist(), y.tolist()) == ([7] * 6, [0, 2, 4, 6, 8, 10])
    kernels["double"](x, grid=1)
    assert x.tolist() == [14, 14, 7, 7, 7, 7]


def test_views_that_tensors_lack(build):
    back, matrix = "memref<3xi32, strided<[-1], offset: 5>>", "memref<?x3xi32>"
    body = f"""%back = memref.subview %x[5] [3] [-1] : {ROW} to {back}
      %tensor = bufferization.to_tensor %back : {back} to tensor<3xi32>
      %shape = memref.alloca() : memref<2xindex>
      memref.store %c2, %shape[%c0] : memref<2xindex>
      memref.store %c3, %shape[%c1] : memref<2xindex>
      %rows = memref.reshape %x(%shape) : ({ROW}, memref<2xindex>) -> {matrix}
      %row = memref.subview %rows[0, 0] [1, 3] [1, 1] : {matrix} to memref<3xi32, strided<[1]>>
      bufferization.materialize_in_destination %tensor in writable %row
          : (tensor<3xi32>, memref<3xi32, strided<[1]>>) -> ()"""
    build(host(f"%x: {ROW}", body))["f"](x := numbers(6))
    assert x.tolist() == [5, 4, 3, 3, 4, 5]


def test_views_of_one_array_stay_one_memory_in_a_launch(build):
    half = "memref<4xi32, strided<[1], offset: 2>>"
    body = f"""%v = memref.load %x[%c0] : memref<8xi32>
      memref.store %v, %view[%c0] : {half}
      %seen = memref.load %x[%c2] : memref<8xi32>
      memref.store %seen, %x[%c7] : memref<8xi32>"""
    view = f"%view = memref.subview %x[2] [4] [1] : memref<8xi32> to {half}\n"
    x = numbers(8) + 10
    build(host("%x: memref<8xi32>", view + launch("%c1", "%c1", body)))["f"](x)
    assert x.tolist() == [10, 11, 10, 13, 14, 15, 16, 10]


@on_both_apis
def test_a_long_list_of_launches_keeps_its_order_when_it_is_repeated(build, run_on, target):
    """Vulkan records so many dispatches, and reads a scalar that decides no grid from a buffer."""
    step = f"""%v = memref.load $from[%b] : {ROW}
      %w = arith.addi %v, %k : i32
      memref.store %w, $to[%b] : {ROW}"""
    there, back = (
        launch("%n", "%c1", step.replace("$from", a).replace("$to", b))
        for a, b in (("%x", "%y"), ("%y", "%x"))
    )
    body = f"%n = memref.dim %x, %c0 : {ROW}\nscf.for %i = %c0 to %c6 step %c1 {{ {there} {back} }}"
    f = build(host(f"%x: {ROW}, %y: {ROW}, %k: i32", body), target)["f"]
    for size, k in (5, 1), (5, 2), (300, 2), (0, 1), (5, 3):
        x, y = (run_on(target).to_device(numbers(size)) for _ in range(2))
        f(x, y, k)
        assert_same([x.numpy(), y.numpy()], [numbers(size) + 12 * k, numbers(size) + 11 * k])


@pytest.mark.parametrize("sums", ["tree", "sequential"])
def test_a_sum_has_the_same_bits_on_tensors_on_buffers_and_in_a_loop(build, sums):
    source = """
    func.func @tensors(%x: tensor<3x4200xf32>, %s: tensor<3xf32>) -> tensor<3xf32> {
      %r = linalg.reduce { arith.addf } ins(%x : tensor<3x4200xf32>) outs(%s : tensor<3xf32>)
          dimensions = [1]
      return %r : tensor<3xf32>
    }
    func.func @buffers(%x: memref<3x4200xf32>, %s: memref<3xf32>) { $sum return }
    func.func @looped(%x: memref<3x4200xf32>, %s: memref<3xf32>, %one: index) {
      scf.forall (%i) in (%one) { $sum }
      return
    }"""
    sum = """linalg.reduce { arith.addf } ins(%x : memref<3x4200xf32>) outs(%s : memref<3xf32>)
      dimensions = [1]"""
    kernels, x = build(source.replace("$sum", sum), sums=sums), normal("f32", 3, 4200)
    start, first, second = (normal("f32", 3, seed=1) for _ in range(3))
    kernels["buffers"](x, first)
    kernels["looped"](x, second, 1)
    chain = np.add.accumulate(np.column_stack([start, x]), axis=1)[:, -1]
    assert np.array_equal(first, chain) == (sums == "sequential")
    assert_same([first, second], [kernels["tensors"](x, start)] * 2)


@pytest.mark.parametrize("type", ["f32", "bf16", "f4E2M1FN"])
def test_softmax_has_the_same_bits_on_tensors_and_in_a_loop(build, type):
    source = """
    func.func @tensors(%x: tensor<?x70x$T>) -> tensor<?x70x$T> {
      %r = linalg.softmax dimension(1) ins(%x : tensor<?x70x$T>) outs(%x : tensor<?x70x$T>)
          -> tensor<?x70x$T>
      return %r : tensor<?x70x$T>
    }
    func.func @looped(%x: memref<?x70x$T>, %one: index) {
      scf.forall (%i) in (%one) {
        linalg.softmax dimension(1) ins(%x : memref<?x70x$T>) outs(%x : memref<?x70x$T>)
      }
      return
    }"""
    kernels, x = build(source.replace("$T", type)), whole(type, 5, 70, low=-6, high=-1)
    x[:, 3] = 4
    want = kernels["tensors"](x)
    kernels["looped"](x, 1)
    assert want[:, 3].astype(np.float32).min() > 0.5
    assert_same(x, want)


def test_scalar_code_runs_on_the_device_and_gives_its_result(build):
    body = f"""%n = memref.dim %x, %c0 : {ROW}
      %zero = arith.constant 0 : i32
      %total = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zero) -> i32 {{
        %v = memref.load %x[%i] : {ROW}
        %next = arith.addi %sum, %v : i32
        memref.store %next, %x[%i] : {ROW}
        scf.yield %next : i32
      }}
      %is_natural = arith.cmpi sge, %total, %zero : i32
      cf.assert %is_natural, "a negative total"
      return %total : i32"""
    f, x = build(host(f"%x: {ROW}", body, "i32"))["f"], numbers(1000)
    assert len(f.profile(x)) <= 4
    assert f(x) == 499500
    assert_same(x, np.cumsum(numbers(1000), dtype=np.int32))
    with pytest.raises(KernelAssertionError, match="a negative total"):
        f(-numbers(3))


def test_a_host_function_that_cannot_run_leaves_its_kernels_and_a_warning(build):
    beside = f"func.func private @show({ROW})\n{DOUBLE.replace('$attributes', PAIRS)}"
    body = f"""gpu.launch_func @unit::@double blocks in (%c1, %c1, %c1) threads in (%c2, %c1, %c1)
        args(%x : {ROW})
      func.call @show(%x) : ({ROW}) -> ()"""
    with pytest.warns(UserWarning, match=r"(?s)'f' is left out.*calls @show, which has no body"):
        kernels = build(host(f"%x: {ROW}", body, beside=beside))
    assert list(kernels) == ["double"]
    kernels["double"](x := numbers(4), grid=2)
    assert x.tolist() == [0, 2, 4, 6]


def test_a_kernel_that_needs_its_launch_runs_through_that(build):
    """A caller's array is contiguous, but the view that the launch gives is not."""
    odd = "memref<2xi32, strided<[2], offset: 1>>"
    beside = f"""gpu.module @unit {{ gpu.func @mark(%x: {odd}) kernel {PAIRS} {{
      %base, %offset, %size, %stride = memref.extract_strided_metadata %x
          : {odd} -> memref<i32>, index, index, index
      %t = gpu.thread_id x
      %v = arith.index_cast %stride : index to i32
      memref.store %v, %x[%t] : {odd}
      gpu.return
    }} }}"""
    body = f"""%odd = memref.subview %x[1] [2] [2] : memref<4xi32> to {odd}
      gpu.launch_func @unit::@mark blocks in (%c1, %c1, %c1) threads in (%c2, %c1, %c1)
          args(%odd : {odd})"""
    with pytest.warns(UserWarning, match="'mark' can run only through its launches"):
        kernels = build(host("%x: memref<4xi32>", body, beside=beside))
    assert list(kernels) == ["f"]
    kernels["f"](x := np.zeros(4, np.int32))
    assert x.tolist() == [0, 2, 0, 2]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (launch("%c1", "%n", 'gpu.printf "here"'), "needs a workgroup size of three constants"),
        (
            launch(
                "%c1",
                "%c1",
                f"%m = memref.alloc(%n) : {ROW}\nmemref.copy %m, %x : {ROW} to {ROW}",
            ),
            "need sizes that have a constant bound",
        ),
        (
            """scf.forall (%i) in (4) {
              %t = gpu.thread_id x
              %v = arith.index_cast %t : index to i32
              memref.store %v, %x[%i] : memref<?xi32>
            }""",
            "needs threads",
        ),
        (
            f"""%r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x, %b = %x)
                -> ({ROW}, {ROW}) {{
              %new = memref.alloc(%n) : {ROW}
              memref.copy %a, %new : {ROW} to {ROW}
              scf.yield %b, %new : {ROW}, {ROW}
            }}
            memref.copy %r#0, %x : {ROW} to {ROW}""",
            "cannot hand on this memref",
        ),
        (
            f"""%p = memref.extract_aligned_pointer_as_index %x : {ROW} -> index
            %v = arith.index_cast %p : index to i32
            memref.store %v, %x[%c0] : {ROW}""",
            "extract_aligned_pointer_as_index",
        ),
        (
            f"""%y = memref.realloc %x(%n) : {ROW} to {ROW}
            memref.copy %y, %x : {ROW} to {ROW}""",
            "'memref.realloc' op must run in a kernel",
        ),
        (
            f"""%zero = arith.constant 0 : i32
            %first = gpu.wait async
            %last = scf.for %i = %c0 to %n step %c1 iter_args(%token = %first) -> !gpu.async.token {{
              %next = gpu.memset async [%token] %x, %zero : {ROW}, i32
              scf.yield %next : !gpu.async.token
            }}""",
            "!gpu.async.token",
        ),
    ],
)
def test_what_cannot_run_is_refused_at_its_place(body, message):
    with pytest.raises(CompileError) as error:
        mlir_spirv_ext.compile(host(f"%x: {ROW}, %n: index", body))
    assert message in str(error.value)
    assert str(error.value).startswith("<source>:")
