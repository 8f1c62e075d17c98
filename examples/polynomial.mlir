// A kernel bound by arithmetic, to show what fast-math flags buy: 256 rounds of a cubic.
!element = f32
#flags = #arith.fastmath<none>

func.func @iterate(%x: tensor<?x!element>, %a: !element, %b: !element) -> tensor<?x!element> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rounds = arith.constant 256 : index
  %size = tensor.dim %x, %c0 : tensor<?x!element>
  %as = tensor.splat %a[%size] : tensor<?x!element>
  %bs = tensor.splat %b[%size] : tensor<?x!element>
  %y = scf.for %round = %c0 to %rounds step %c1 iter_args(%t = %x) -> tensor<?x!element> {
    %0 = arith.mulf %t, %as {fastmath = #flags} : tensor<?x!element>
    %1 = arith.addf %0, %bs {fastmath = #flags} : tensor<?x!element>
    %2 = arith.mulf %1, %t {fastmath = #flags} : tensor<?x!element>
    %3 = arith.addf %2, %as {fastmath = #flags} : tensor<?x!element>
    %4 = arith.mulf %3, %t {fastmath = #flags} : tensor<?x!element>
    %5 = arith.addf %4, %bs {fastmath = #flags} : tensor<?x!element>
    scf.yield %5 : tensor<?x!element>
  }
  return %y : tensor<?x!element>
}
