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
def main(A: T.Buffer((2,), 'uint32'), Y: T.Buffer((1,), 'uint32')):
    T.func_attr({'tirx.noalias': True})
    for i in range(T.int64(2)):
        Y[T.int64(0)] = A[i // T.int64(-3037000499) + T.int64(1)]
