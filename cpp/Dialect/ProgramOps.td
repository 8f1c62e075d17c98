// The ops that stand between a tensor function and its kernels. docs/architecture.md shows them at
// work. They may change in any release.

class ProgramStep<string mnemonic, list<Trait> traits = []>
    : Op<SpirvExtDialect, mnemonic, traits>;

def ProgramOp : ProgramStep<"program", [IsolatedFromAbove, SingleBlock]> {
  let summary = "what the host does to run one tensor function";
  let description = [{
    The arguments are the function's, with memrefs for tensors. `index` values
    are the host's integers, which never wrap. `scf.while` and `scf.if` own the
    buffers that they carry.
  }];
  let arguments = (ins StrAttr:$name, TypeAttrOf<FunctionType>:$signature);
  let regions = (region SizedRegion<1>:$steps);
  let assemblyFormat = "$name `:` $signature $steps attr-dict";
}

def ReturnOp : ProgramStep<"return", [
    Terminator, AttrSizedOperandSegments, HasParent<"ProgramOp">]> {
  let summary = "the buffers of the results, and their dynamic sizes";
  let arguments = (ins Variadic<AnyMemRef>:$buffers, Variadic<Index>:$sizes);
  let assemblyFormat = "`[` $sizes `]` ($buffers^ `:` type($buffers))? attr-dict";
}

def SizeOp : ProgramStep<"size", [Pure]> {
  let summary = "an integer that the host computes exactly";
  let arguments = (ins AffineMapAttr:$map, Variadic<Index>:$symbols);
  let results = (outs Index:$result);
  let assemblyFormat = "$map `[` $symbols `]` attr-dict";
  let hasVerifier = 1;
}

def CheckOp : ProgramStep<"check"> {
  let summary = "ends the call unless two sizes are in the relation `==` or `<=`";
  let arguments = (ins Index:$left, StrAttr:$relation, Index:$right, StrAttr:$message);
  let assemblyFormat = "$left $relation $right `,` $message attr-dict";
}

def DataOp : ProgramStep<"data", [Pure]> {
  let summary = "a read-only buffer: a constant or a named weight";
  let arguments = (ins ElementsAttr:$value);
  let results = (outs AnyMemRef:$result);
  let assemblyFormat = "$value attr-dict `as` type($result)";
}

def FlagOp : ProgramStep<"flag"> {
  let summary = "the buffer in which kernels report the first assertion that fails, and print";
  let arguments = (ins StrArrayAttr:$messages, OptionalAttr<ArrayAttr>:$prints);
  let results = (outs AnyMemRef:$result);
  let assemblyFormat = "$messages attr-dict `:` type($result)";
}

def CopyOp : ProgramStep<"copy"> {
  let summary = "a new buffer with the content of another";
  let description = [{
    `may_alias` says that nothing uses the source afterwards, so a caller may
    give the two the same memory.
  }];
  let arguments = (ins AnyMemRef:$source, UnitAttr:$may_alias);
  let results = (outs AnyMemRef:$result);
  let assemblyFormat = [{
    $source (`may_alias` $may_alias^)? attr-dict `:` type($source) `to` type($result)
  }];
}

def OverwriteOp : ProgramStep<"overwrite"> {
  let summary = "gives an argument of a host function its new content";
  let arguments = (ins AnyMemRef:$source, AnyMemRef:$target);
  let assemblyFormat = "$target `with` $source attr-dict `:` type($target) `,` type($source)";
}

def ReadOp : ProgramStep<"read"> {
  let summary = "waits for the device, and gives the integer in a buffer";
  let arguments = (ins AnyMemRef:$source);
  let results = (outs Index:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
}

def DispatchOp : ProgramStep<"dispatch", [AttrSizedOperandSegments]> {
  let summary = "one launch";
  let description = [{
    At first the callee is a function on tensors. The arguments are then its
    own, a buffer for each of its results, and the flag if it asserts. Later it
    is a kernel, which takes exactly the arguments, and `workgroups` is known: a
    count, or for a kernel of the user's, the three sizes of its grid.
  }];
  let arguments = (ins SymbolRefAttr:$callee, Variadic<AnyType>:$arguments,
                       Variadic<Index>:$workgroups);
  let assemblyFormat = [{
    $callee `(` $arguments `)` (`workgroups` $workgroups^)? attr-dict `:` `(` type($arguments) `)`
  }];
}

def UpdateOp : ProgramStep<"update", [
    Pure, SingleBlock, NoTerminator, RangedTypesMatchWith<"", "dests", "results", "$_self">]> {
  let summary = "tensors with some elements changed by scalar code";
  let description = [{
    The body runs once for each of `lanes` numbers, in any order. It gets that
    number, and each destination as a flat memref.
  }];
  let arguments = (ins Index:$lanes, Variadic<AnyRankedTensor>:$dests);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$dests `lanes` $lanes $region attr-dict `:` type($dests)";
}

def RunOp : ProgramStep<"run", [
    AttrSizedOperandSegments, RangedTypesMatchWith<"", "dests", "results", "$_self">]> {
  let summary = "tensors as a kernel leaves them";
  let description = [{
    The kernel takes a memref for each destination, and then the inputs, which
    it does not change.
  }];
  let arguments = (ins SymbolRefAttr:$callee, Variadic<AnyRankedTensor>:$dests,
                       Variadic<AnyType>:$inputs, Variadic<Index>:$grid);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let assemblyFormat = [{
    $callee `grid` `(` $grid `)` (`ins` `(` $inputs^ `:` type($inputs) `)`)?
    (`outs` `(` $dests^ `:` type($dests) `)`)? attr-dict
  }];
}

def PointerOp : ProgramStep<"pointer", [Pure]> {
  let summary = "where an element of a memref lies, for a cooperative matrix";
  let description = [{
    The storage class and the pointee of the result are settled together with
    the memref's buffer: it points to a word, or to four if the buffer is wide.
  }];
  let arguments = (ins AnyMemRef:$memref, Variadic<Index>:$indices);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$memref `[` $indices `]` attr-dict `:` type($memref) `to` type($result)";
}
