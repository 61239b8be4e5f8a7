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
def main(x0: T.Buffer((1, 1, 1, 1), 'float32'), T_divide: T.Buffer((1, 1, 1, 1), 'float32')):
    T.func_attr({'tirx.noalias': True})
    T_divide[T.int64(0), T.int64(0), T.int64(0), T.int64(0)] = T.abs(x0[T.int64(0), T.int64(0), T.int64(0), T.int64(0)])
