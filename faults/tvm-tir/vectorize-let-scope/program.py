# pass: ["s_tir.CanonicalizeLoop", {}]
# pass: ["s_tir.LowerInitBlock", {}]
# pass: ["s_tir.ConvertBlocksToOpaque", {}]
# pass: ["s_tir.LowerOpaqueBlock", {}]
# pass: ["tirx.FlattenBuffer", {}]
# pass: ["tirx.VectorizeLoop", {}]
# pass: ["tirx.MakePackedAPI", {}]
# pass: ["tirx.LowerTVMBuiltin", {}]
# pass: ["tirx.LowerIntrin", {}]

@T.prim_func(s_tir=True)
def main(A: T.Buffer((1, 1), 'int8'), P: T.Buffer((1, 2), 'int8')):
    T.func_attr({'tirx.noalias': True})
    for j in T.vectorized(2):
        x0: T.let[T.int8] = A[T.if_then_else(0 > j, T.int32(0), T.int32(0)), 0]
        P[0, j] = x0
