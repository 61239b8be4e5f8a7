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
def main(Q: T.Buffer((1,), 'float32')):
    T.func_attr({'tirx.noalias': True})
    Q[T.int64(0)] = T.float32(-11863283.0)
