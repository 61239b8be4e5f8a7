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
def main(B: T.Buffer((1,), 'float32'), T_cast_2: T.Buffer((1,), 'float32')):
    T.func_attr({'tirx.noalias': True})
    for ax0 in range(T.int64(2)):
        T_cast_2[T.int64(0)] = B[ax0 // T.int64(2) % T.int64(-1)]
