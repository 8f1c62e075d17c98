"""Loops, branches and calls in `gpu.func` kernels."""

from support.checks import assert_same, noise, on_every_target, zeros
from support.gpu_kernels import fold, kernel, scoped


def collatz_steps(n):
    return 0 if n <= 1 else 1 + collatz_steps(3 * n + 1 if n % 2 else n // 2)


HELPERS = """
  memref.global "private" constant @table : memref<2x3xi8> = dense<[[3, -1, 4], [1, -5, 9]]>
  func.func private @square(%n: index) -> index {
    %r = arith.muli %n, %n : index
    return %r : index
  }
  func.func @first_multiple(%n: index, %of: index) -> index {
    %zero = arith.constant 0 : index
    %one = arith.constant 1 : index
    %none = arith.cmpi eq, %n, %zero : index
    cf.cond_br %none, ^early, ^test(%n : index)
  ^early:
    %s = func.call @square(%of) : (index) -> index
    return %s : index
  ^test(%k: index):
    %rest = arith.remui %k, %of : index
    %found = arith.cmpi eq, %rest, %zero : index
    %next = arith.addi %k, %one : index
    cf.cond_br %found, ^done, ^test(%next : index)
  ^done:
    return %k : index
  }"""


def counting_loop(type, first, last, step, unsigned=""):
    """Sums the low bytes of the counter, from `first + i` on."""
    return f"""
      %n = arith.index_cast %i : index to {type}
      %base = arith.constant {first} : {type}
      %first = arith.addi %base, %n : {type}
      %last = arith.constant {last} : {type}
      %step = arith.constant {step} : {type}
      %r = scf.for {unsigned} %k = %first to %last step %step
          iter_args(%sum = %c0) -> index : {type} {{
        %wide = arith.index_castui %k : {type} to index
        %byte = affine.apply affine_map<(k) -> (k mod 256)>(%wide)
        %next = arith.addi %sum, %byte : index
        scf.yield %next : index
      }}"""


def counted(first, last, step):
    return lambda i: sum(k % 256 for k in range(first + i, last, step))


CONTROL_FLOW = [
    (counting_loop("i32", -3, 9, 2), counted(-3, 9, 2)),
    (counting_loop("i8", -10, 7, 3), counted(-10, 7, 3)),
    (counting_loop("i8", 100, 200, 7, "unsigned"), counted(100, 200, 7)),
    (counting_loop("i16", 32700, 32760, 7), counted(32700, 32760, 7)),
    (counting_loop("i32", 2**31 - 9, 2**31 + 9, 4, "unsigned"), counted(2**31 - 9, 2**31 + 9, 4)),
    (
        """%end, %r = scf.while (%n = %i, %steps = %c0) : (index, index) -> (index, index) {
          %more = arith.cmpi ugt, %n, %c1 : index
          scf.condition(%more) %n, %steps : index, index
        } do {
        ^bb0(%n: index, %steps: index):
          %odd = arith.index_cast %n : index to i1
          %next = scf.if %odd -> index {
            %up = affine.apply affine_map<(n) -> (3 * n + 1)>(%n)
            scf.yield %up : index
          } else {
            %down = index.shru %n, %c1
            scf.yield %down : index
          }
          %counted = index.add %steps, %c1
          scf.yield %next, %counted : index, index
        }""",
        collatz_steps,
    ),
    (
        """%r = scf.index_switch %i -> index
        case 2 { scf.yield %c7 : index }
        case 9 { scf.yield %c3 : index }
        case -1 { scf.yield %c4 : index }
        default { scf.yield %i : index }""",
        lambda i: {2: 7, 9: 3}.get(i, i),
    ),
    (
        """%r = scf.execute_region -> index {
          %n = arith.index_cast %i : index to i8
          %minus = arith.constant -4 : i8
          %m = arith.addi %n, %minus : i8
          cf.switch %m : i8, [default: ^join(%i : index), -2: ^join(%c64 : index), 5: ^other]
        ^other:
          cf.br ^join(%c32 : index)
        ^join(%chosen: index):
          scf.yield %chosen : index
        }""",
        lambda i: {2: 64, 9: 32}.get(i, i),
    ),
    (
        "%r = func.call @first_multiple(%i, %c5) : (index, index) -> index",
        lambda i: -(-i // 5) * 5 or 25,
    ),
    (
        """%table = memref.get_global @table : memref<2x3xi8>
        %at:2 = affine.delinearize_index %i into (2, 12) : index, index
        %column = index.remu %at#1, %c3
        %entry = memref.load %table[%at#0, %column] : memref<2x3xi8>
        %r = index.casts %entry : i8 to index""",
        lambda i: [[3, -1, 4], [1, -5, 9]][i // 12][i % 3],
    ),
    ("%r = affine.linearize_index [%i, %c2] by (24, 5) : index", lambda i: 5 * i + 2),
    (
        "%r = affine.apply affine_map<(i) -> ((i - 9) floordiv 4 * 100 + (i - 9) ceildiv 4)>(%i)",
        lambda i: (i - 9) // 4 * 100 - (9 - i) // 4,
    ),
    (
        """%low = affine.min affine_map<(i) -> (i, 20 - i)>(%i)
        %r = affine.max affine_map<(i) -> (i, -1)>(%low)""",
        lambda i: max(min(i, 20 - i), -1),
    ),
    (
        """%r = affine.for %k = 1 to 9 step 2 iter_args(%sum = %i) -> index {
          %term = affine.if affine_set<(k) : (k - 4 >= 0)>(%k) -> index {
            affine.yield %k : index
          } else {
            affine.yield %c0 : index
          }
          %next = arith.addi %sum, %term : index
          affine.yield %next : index
        }""",
        lambda i: i + 12,
    ),
    (
        """%own = memref.alloca() : memref<4xindex>
        linalg.fill ins(%i : index) outs(%own : memref<4xindex>)
        affine.store %c1, %own[1] : memref<4xindex>
        %v = affine.vector_load %own[1] : memref<4xindex>, vector<3xindex>
        %r = vector.reduction <add>, %v : vector<3xindex> into index""",
        lambda i: 2 * i + 1,
    ),
    (
        """%own = memref.alloca() : memref<4xindex>
        scf.forall (%k) in (4) { memref.store %k, %own[%k] : memref<4xindex> }
        scf.parallel (%k) = (%c1) to (%c4) step (%c2) {
          memref.store %i, %own[%k] : memref<4xindex>
        }
        %v = vector.load %own[%c0] : memref<4xindex>, vector<4xindex>
        %r = vector.reduction <add>, %v : vector<4xindex> into index""",
        lambda i: 2 * i + 2,
    ),
]


@on_every_target
def test_control_flow(build, target):
    body = "".join(
        scoped(f"""{text}
          %place = arith.constant {number} : index
          memref.store %r, %out[%place, %i] : memref<?x24xindex>""")
        for number, (text, _) in enumerate(CONTROL_FLOW)
    )
    out = zeros("index", len(CONTROL_FLOW), 24)
    source = kernel("%out: memref<?x24xindex>", body, (12, 1, 1), beside=HELPERS)
    build(source, target)["k"](out, grid=(2, 1, 1))
    for row, (text, function) in zip(out, CONTROL_FLOW, strict=True):
        assert row.tolist() == [function(i) for i in range(24)], text


@on_every_target
def test_early_return_with_a_small_float_across_blocks(build, target):
    body = """
      %n = memref.dim %x, %c0 : memref<?xf8E5M2>
      %outside = arith.cmpi uge, %i, %n : index
      cf.cond_br %outside, ^leave, ^load
    ^leave:
      gpu.return
    ^load:
      %v = memref.load %x[%i] : memref<?xf8E5M2>
      cf.br ^store(%v, %x : f8E5M2, memref<?xf8E5M2>)
    ^store(%w: f8E5M2, %to: memref<?xf8E5M2>):
      %square = arith.mulf %w, %w : f8E5M2
      memref.store %square, %to[%i] : memref<?xf8E5M2>"""
    x = noise("f8E5M2", 101)
    want = fold("mulf", "f8E5M2", [x, x])
    build(kernel("%x: memref<?xf8E5M2>", body, (64, 1, 1)), target)["k"](x, grid=(2, 1, 1))
    assert_same(x, want)
