"""What a module says and the compiler cannot heed is refused, with its place."""

import pytest
from support.gpu_kernels import kernel
from support.modules import bytecode

import mlir_spirv_ext as spirv_ext
from mlir_spirv_ext import CompileError


def refuses(source, culprit, message):
    """The error is on the first line that holds `culprit`."""
    line = 1 + source[: source.index(culprit)].count("\n")
    with pytest.raises(CompileError, match=rf"^<source>:{line}:\d+: error: .*{message}"):
        spirv_ext.compile(source)


def function(body, before=""):
    return f"""{before}
    func.func @f(%a: f32, %x: tensor<4xf32>) -> f32 {{
      {body}
      return %r : f32 }}"""


SUM = '%r = "arith.addf"(%a, %a) {} : (f32, f32) -> f32'
FLAGS = "fastmath = #arith.fastmath<nnan, ninf>"
UNKNOWN_PROPERTIES = {
    "alone": function(SUM.format("<{novel = 2 : i32}>")),
    "last": function(SUM.format(f"<{{{FLAGS}, novel}}>")),
    "quoted": function(SUM.format('// "a comment\n < { "novel" = "}, \\\\" } >')),
    "aliased": function(SUM.format("<#b>"), before="#a = {novel = 1}\n#b = #a"),
    "after a table": function(
        """%t = "arith.constant"() <{value = dense<[[1, 2]]> : tensor<1x2xi8>, novel}>
          : () -> tensor<1x2xi8>\n"""
        + SUM.format("")
    ),
    "after successors": function(
        """%c = arith.constant true
        "cf.cond_br"(%c) [^end, ^end] <{operandSegmentSizes = array<i32: 1, 0, 0>, novel}>
          : (i1) -> ()
        ^end:\n"""
        + SUM.format("")
    ),
    "after a signature": """"func.func"() <{function_type = (f32, f32) -> tuple<f32, f32>,
        sym_name = "g", sym_visibility = "private", novel}> ({}) : () -> ()""",
}


@pytest.mark.parametrize("source", UNKNOWN_PROPERTIES.values(), ids=UNKNOWN_PROPERTIES)
def test_a_property_that_the_parser_drops(source):
    refuses(source, "novel", "has no property 'novel'")


@pytest.mark.parametrize(
    "body",
    [
        "%r = arith.addf %a, %a {roundingmode = 2 : i32} : f32",
        "%r = math.fma %a, %a, %a {roundingmode = 2 : i32} : f32",
        SUM.format("{roundingmode = 2 : i32}"),
    ],
)
def test_a_newer_property_among_the_attributes(body):
    refuses(function(body), "roundingmode", "has no property 'roundingmode'")


def test_known_properties_and_the_marks_of_users_pass():
    body = f"""// "arith.addf"(%a) <{{novel}}>
      %p = "arith.mulf"(%a, %a) <{{{FLAGS}}}> {{layer = 3, name = "x(y) <{{z}}>"}}
        : (f32, f32) -> f32
      %n = tosa.abs %x {{name = "first"}} : (tensor<4xf32>) -> tensor<4xf32>
      %s = "tensor.extract_slice"(%n) <{{operand_segment_sizes = array<i32: 1, 0, 0, 0>,
        static_offsets = array<i64: 1>, static_sizes = array<i64: 1>,
        static_strides = array<i64: 1>}}> : (tensor<4xf32>) -> tensor<f32>
      %e = tensor.extract %s[] : tensor<f32>
      %r = "arith.addf"(%p, %e) <{{}}> : (f32, f32) -> f32"""
    assert list(spirv_ext.compile(function(body)).kernels) == ["f"]


def test_bytecode_of_a_newer_mlir_is_refused_though_it_can_be_read():
    with pytest.raises(CompileError, match=r"from MLIR 97.*pass the module as text"):
        spirv_ext.compile(bytecode(function(SUM.format(""))).replace(b"MLIR22", b"MLIR97"))


def layout(bits):
    return f"attributes {{dlti.dl_spec = #dlti.dl_spec<index = {bits} : i32>}}"


@pytest.mark.parametrize("bits", [16, 64])
def test_another_width_of_index(bits):
    message = f"gives 'index' {bits} bits"
    refuses(f"\nmodule {layout(bits)} {{ {function(SUM.format(''))} }}", "dlti", message)
    source = kernel("", "").replace("@kernels", f"@kernels {layout(bits)}")
    refuses(source, "dlti", message)


def test_an_index_of_32_bits_may_be_declared():
    source = kernel("", "").replace("@kernels", f"@kernels {layout(32)}")
    assert list(spirv_ext.compile(source).kernels) == ["k"]


@pytest.mark.parametrize(
    "space", ["#gpu.address_space<private>", "5", "#spirv.storage_class<Function>"]
)
def test_an_argument_in_private_memory(space):
    source = kernel(f"%x: memref<4xi32, 1>,\n%tile: memref<4xi32, {space}>", "")
    refuses(source, "%tile", "cannot be in private memory")


@pytest.mark.parametrize(
    "space", ["#gpu.address_space<workgroup>", "3", "#spirv.storage_class<Workgroup>"]
)
def test_an_argument_in_workgroup_memory_is_not_the_callers(space):
    source = kernel(f"%x: memref<4xi32, 1>,\n%tile: memref<4xi32, {space}>", "")
    assert list(spirv_ext.compile(source).kernels.values()) == ["(memref<4xi32>)"]
    refuses(source.replace(f"4xi32, {space}", f"?xi32, {space}"), "%tile", "shape and layout")


WIDE = 2**32


@pytest.mark.parametrize(
    "body",
    [
        f"%v = affine.min affine_map<(d) -> (d, {WIDE})>(%i)",
        f"%v = affine.max affine_map<(d) -> (d, -{WIDE})>(%i)",
        f"%v = affine.apply affine_map<(d) -> (d mod {WIDE})>(%i)",
        f"%v:2 = affine.delinearize_index %i into ({WIDE}) : index, index",
        f"affine.if affine_set<(d) : (d - {WIDE} >= 0)>(%i) {{ gpu.barrier }}",
        f"affine.for %j = 0 to 4 step {WIDE} {{ gpu.barrier }}",
        f"affine.parallel (%j) = (0) to ({WIDE}) {{ gpu.barrier }}",
        f"scf.forall (%j) in ({WIDE}) {{ gpu.barrier }}",
        f"%v = affine.load %x[%i floordiv {WIDE}] : memref<?xindex>",
    ],
)
def test_a_constant_past_32_bits_in_a_kernel(body):
    if "%v" in body:
        body += f"\nmemref.store %v{'#0' * ('%v:' in body)}, %x[%c0] : memref<?xindex>"
    refuses(kernel("%x: memref<?xindex>", body), str(WIDE), "32 bits of 'index'")


def test_a_constant_past_32_bits_in_an_indexing_map():
    source = f"""func.func @f(%x: $T) -> $T {{
      %r = linalg.generic {{indexing_maps = [affine_map<(d) -> (d mod {WIDE})>,
          affine_map<(d) -> (d)>], iterator_types = ["parallel"]}} ins(%x : $T) outs(%x : $T) {{
      ^bb0(%a: f32, %b: f32):
        linalg.yield %a : f32 }} -> $T
      return %r : $T }}""".replace("$T", "tensor<8xf32>")
    refuses(source, str(WIDE), "32 bits of 'index'")


@pytest.mark.parametrize(
    ("op", "operand", "result"),
    [("reduce_sum", "2x4xf32", "?x?xf32"), ("reduce_max", "2x4xui8", "2x1xui8")],
)
def test_invalid_ir_from_a_stock_lowering(monkeypatch, op, operand, result):
    monkeypatch.setattr(spirv_ext._compile, "verifies_stages", False)
    source = f"""func.func @f(%x: tensor<{operand}>) -> tensor<{result}> {{
      %r = tosa.{op} %x {{axis = 1 : i32}} : (tensor<{operand}>) -> tensor<{result}>
      return %r : tensor<{result}> }}"""
    refuses(source, "tosa.", r"[\s\S]*MLIR's own lowering made this invalid op")
