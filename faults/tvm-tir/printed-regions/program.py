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
def main(P: T.Buffer((1,), 'float32'), Q: T.Buffer((1,), 'int64')):
    T.func_attr({'tirx.noalias': True})
    for i in range(T.int64(1)):
        for j in range(T.int64(1)):
            with T.sblock('Q'):
                vi = T.axis.spatial(T.int64(1), i)
                vj = T.axis.reduce(T.int64(1), j)
                with T.init():
                    Q[vi] = T.int64(0)
                Q[vi] = Q[vi] + T.Cast('int64', P[T.min(T.abs(T.min(T.int64(0), vj)), T.int64(1))])
