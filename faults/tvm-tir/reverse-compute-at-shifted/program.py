# schedule: {"do": "reverse_compute_at", "block": "Y", "nth": 1, "loop": 0, "number": 1}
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
def main(Y: T.Buffer((2,), 'int32'), Q: T.Buffer((2,), 'int32')):
    T.func_attr({'tirx.noalias': True})
    for i in range(T.int64(2)):
        with T.sblock('Q'):
            vi = T.axis.spatial(T.int64(2), i)
            Q[vi] = T.int32(0)
    for i in range(T.int64(2)):
        with T.sblock('Y'):
            vi = T.axis.spatial(T.int64(2), i)
            Y[vi] = T.if_then_else(vi + T.int64(-1) >= T.int64(0), Q[vi + T.int64(-1)], T.int32(0))
